"""The published records, a folder for each run. They install as ``depbench.results``: the stored baselines."""
