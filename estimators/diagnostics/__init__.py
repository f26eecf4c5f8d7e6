"""Model-free checks of a sample. Each returns a ``Doubt``, or None."""
