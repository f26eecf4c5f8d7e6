"""Real data sets: finding, checking, downloading and parsing them."""
