"""The ``gaussian`` suite."""
