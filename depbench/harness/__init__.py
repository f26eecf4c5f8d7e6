"""Running cells and storing their records. It knows no estimator and no suite.

A *cell* is one method on one task with one seed, and a *record* is its stored result. In reading order:

- ``cells`` and ``stacks``: what a suite asks for, and what a cell returns.
- ``runner``: which cells still need to run. ``workers`` runs them on this machine, and ``cluster`` on Dask.
- ``fingerprint``, ``provenance`` and ``files``: the code, libraries, machine and data files behind a record.
- ``store``, ``manifest``, ``formats`` and ``merge``: the result folder, in this release's format or an earlier one.
- ``timing``: clocks and memory meters for cell runners.
"""
