"""Classifiers that try to read s from a frozen code. No penalty trains against them."""
