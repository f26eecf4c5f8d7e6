"""The families that are set aside: one of each kind. Develop no estimator on them, and run them only to publish."""
