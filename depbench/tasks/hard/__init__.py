"""The families of the ``hard`` suite."""
