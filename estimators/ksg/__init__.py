"""Mutual information from nearest neighbours."""
