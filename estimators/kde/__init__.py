"""Chi-square information and HGR from a kernel density table."""
