"""What all penalties share: declared sides, row weights, strata, whitening, and sums over pairs of rows."""
