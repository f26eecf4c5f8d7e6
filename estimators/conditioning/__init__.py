"""Removing z from other variables by regression, for estimates, tests and probes.

In reading order: ``regression`` has the terms and the ridge regression, ``search`` chooses which terms to offer,
``conditioner`` fits a mean and a spread, ``projection`` takes z out of any function, and ``checks`` has the doubts.
"""
