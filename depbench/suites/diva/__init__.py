"""The ``diva`` suite."""
