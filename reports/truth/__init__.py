"""The sections on tasks with known truth."""
