"""The ``quick`` suite."""
