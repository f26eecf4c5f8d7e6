"""The chapter of the timing suite."""
