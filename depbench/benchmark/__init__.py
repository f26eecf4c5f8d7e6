"""The harness from end to end: running a suite into a folder with its report, and reading that folder back."""
