"""The ``auto`` estimate: an ensemble of models of the log density ratio, scored on held-out rows.

In the order that an estimate passes through them:

==================  ========================================================================================
``estimator``       The steps below, from rows to an ``Estimate`` with its doubts.
``views``           Each variable in several coordinates: columns, independent sources, principal components.
``screening``       Which views, columns and products of columns show dependence.
``base_models``     Which models are fitted to those: Gaussian, mixture, trees, and the next four.
``grids``           A model of one pair of columns.
``additive``        A regression of one column on a table.
``networks``        A separable critic.
``latent``          Classes that two wide variables share.
``ensemble``        Their race, and the weighted sum that maximises the held-out bound.
``bounds``          Mutual information from that sum and its learning curve, with an interval.
``chi_square``      The same for chi-square information.
==================  ========================================================================================

``second_opinion`` lends the quick models to the other estimators, as a cross-check that never changes their value.
"""
