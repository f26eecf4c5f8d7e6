"""The chapter of the DIVA pipeline."""
