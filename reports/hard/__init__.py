"""The chapter of the hard suite."""
