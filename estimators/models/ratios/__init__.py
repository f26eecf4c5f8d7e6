"""Models of the log ratio T = log p(x, y) / (p(x) p(y)), each scored on rows that it was not fitted to."""
