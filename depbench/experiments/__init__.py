"""Suites, the harness and reports put together.

- ``running``: ``depbench.run``, which turns a suite into a result folder with its report.
- ``loading``: ``depbench.load``, which reads a result folder as a table.
- ``staleness``: whether today's code would still make the published results.
- ``gpu_job``: timing and checking a GPU, in slots of limited time.
"""
