"""``depbench audit``: how much of s can be read from a code."""
