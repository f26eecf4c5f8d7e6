"""Variational bounds on mutual information, from trained critics."""
