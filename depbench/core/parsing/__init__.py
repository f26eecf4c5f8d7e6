"""Cells of text as numbers, times or labels, for files and for data in memory alike."""
