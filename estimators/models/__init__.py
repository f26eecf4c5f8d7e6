"""Models that several estimators learn from samples, and the cross-validation that scores them.

==================  ========================================================================================
``validation``      Folds, model selection, and the interval of a held-out score.
``gaussian``        Canonical correlations, and the Gaussian of low rank that they define.
``mixtures``        Gaussian mixtures: EM, the search for their size, and their density ratio.
``features``        Regression inputs and bases.
``classifier``      Multinomial logistic regression, for a categorical variable.
``location_scale``  Regression of a mean and a scale, for ``echo``.
``tables``          Two categorical variables, and the rank histogram that cross-checks a smooth model.
``cost``            How many rows these take in seconds.
==================  ========================================================================================
"""
