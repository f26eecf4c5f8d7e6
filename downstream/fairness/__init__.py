"""Fair prediction, after section 3.1 of the CHI2 paper."""
