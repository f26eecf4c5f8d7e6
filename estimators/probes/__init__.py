"""Probes: classifiers that are fitted afresh to predict an attribute from a frozen representation.

``classifiers`` has the five kinds, ``views`` the forms in which they see a representation, and ``driver`` fits them on
given rows. ``targets`` turns the attribute into classes, and ``advantage`` scores a probe's held-out predictions.
``audit`` adds an estimate of the leak in nats and a p-value, and ``carriers`` finds where the leak lies.
"""
