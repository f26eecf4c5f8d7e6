"""Mutual information as the rate of an echo-noise channel."""
