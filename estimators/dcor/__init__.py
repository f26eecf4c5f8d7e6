"""Distance correlation."""
