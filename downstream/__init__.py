"""Pipelines that put the penalties to work on real data."""
