"""Cells, workers and the record store. Knows no estimator."""
