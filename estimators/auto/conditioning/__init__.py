"""Taking z out of a column and out of its functions, by regressions that choose their own terms."""
