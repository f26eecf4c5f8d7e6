"""The Hilbert-Schmidt independence criterion (Gretton, Bousquet, Smola and Schölkopf 2005).

Take a kernel k on x and a kernel l on y. HSIC is the squared norm of the covariance between their feature maps:

    HSIC = E[k(x, x′) l(y, y′)] + E[k(x, x′)] E[l(y, y′)] − 2 E[k(x, x′) l(y, y″)],

where primes mark independent rows. With Gaussian kernels it is 0 exactly when x and y are independent. From the Gram
matrices K and L and the centring matrix H, the V-statistic is tr(KHLH) / n². The default is the unbiased U-statistic of
Song, Smola, Gretton, Bedo and Borgwardt (2012), which leaves out the diagonals. The value depends on the bandwidth, so
it does not compare across data sets as mutual information does.

``estimator`` has the estimate and the test, and ``penalty`` the loss. Both rest on ``kernels`` and ``statistic``.
``fusion`` decides when the optional Numba kernels in ``fused`` take over.

Example:
    >>> import depbench
    >>> task = depbench.task("gaussian", rho=0.8)
    >>> result = depbench.estimate("hsic", *task.sample(5000, seed=0), bandwidth=1.0)
    >>> round(result.value, 3), round(task.truth("hsic", bandwidth=1.0), 3)
    (0.034, 0.036)
"""
