"""A module for each chapter: the metrics that it declares, its own pictures, and the claims of its paper."""
