# MOVED
from depbench.reports.evidence import evidence_table, published_evidence  # noqa: F401
