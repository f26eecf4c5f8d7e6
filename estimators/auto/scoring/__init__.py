"""Score tests on fixed functions of two columns: the bases, the views of their products, and the p-values."""
