"""Plots of error against whatever a user's own suite sweeps."""
