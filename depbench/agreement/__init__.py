"""Checks that a device gives the CPU's numbers on generated data, for ``scripts/gpu-report`` and ``pytest -m cuda``.

Each is a cell whose runner raises ``DisagreementError`` or returns the ``error`` that it found. With the CPU as the
device they still compare float32 with float64, and one run with another.
"""
