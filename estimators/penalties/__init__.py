"""What all penalties share: declared variables, row weights, strata, whitening, and sums over pairs of rows."""
