"""The mutual information of a Gaussian fit, by canonical correlation analysis (Hotelling 1936).

Whiten x and y. The singular values ρ of their cross-covariance are the canonical correlations, and if the two are
jointly Gaussian,

    I(x; y) = −½ Σ log(1 − ρ²).

Applied to normal scores, the formula is exact for every Gaussian copula. Its bias on n rows is the mean log determinant
of a Wishart matrix, which is known and is subtracted. The method is fast and has little variance, but is blind to
dependence that leaves no correlation, such as y = x².

``estimator`` has the estimate and the test, and ``penalty`` the loss.

Example:
    >>> import depbench
    >>> task = depbench.task("gaussian", dim=3, rho=0.8)
    >>> result = depbench.estimate("cca", *task.sample(5000, seed=0))
    >>> round(result.value, 1), round(task.truth("mi"), 1)
    (1.5, 1.5)
"""
