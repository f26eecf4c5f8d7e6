"""The sections on the fairness pipeline."""
