"""The first screen of a report: one picture, a small table, and at most five findings."""
