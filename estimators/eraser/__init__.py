"""Erasing an attribute from a frozen representation."""
