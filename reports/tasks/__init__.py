"""The chapter of the tasks suite."""
