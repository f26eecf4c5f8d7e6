"""The ``fairness`` suite."""
