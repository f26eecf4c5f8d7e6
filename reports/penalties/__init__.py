"""The chapter of the penalties suite."""
