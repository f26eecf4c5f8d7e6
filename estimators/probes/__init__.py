"""Probes: classifiers that are fitted afresh to predict an attribute from a frozen representation.

``classifiers`` has the five kinds, ``views`` the forms in which they see a representation, and ``driver`` fits them on
given rows. ``audit`` turns the best one's held-out predictions into an estimate of the leak and a p-value.
"""
