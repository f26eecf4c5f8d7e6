"""The ``auto`` estimate: an ensemble of models of the log density ratio, scored on held-out rows.

In the order that an estimate passes through them:

==================  ========================================================================================
``estimator``       The steps below, from rows to an ``Estimate`` with its doubts.
``views``           Each variable in several coordinates: columns, independent sources, principal components.
``screening``       Which views, columns and products of columns show dependence.
``base_models``     The models that are fitted to those: Gaussian, grid, mixture, trees, networks.
``grids``           The grid, a model of one pair of columns.
``ensemble``        Their weighted sum, with the weights that maximise the held-out bound.
``bounds``          Mutual information and chi-square information from that sum, with intervals.
==================  ========================================================================================

``second_opinion`` lends the quick models to the other estimators, as a cross-check that never changes their value.
"""
