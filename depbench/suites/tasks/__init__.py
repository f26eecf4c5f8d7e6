"""The ``tasks`` suite."""
