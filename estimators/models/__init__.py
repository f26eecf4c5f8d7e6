"""Conditional models that the estimators learn from samples."""
