"""The ``dsf`` suite."""
