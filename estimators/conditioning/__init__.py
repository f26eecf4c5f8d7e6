"""Removing z from other variables by regression, for estimates, tests and probes."""
