"""Chi-square information from conditional densities: Monte Carlo and quadrature."""
