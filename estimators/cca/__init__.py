"""Canonical correlation analysis: the mutual information of a Gaussian."""
