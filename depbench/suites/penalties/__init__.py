"""The ``penalties`` suite."""
