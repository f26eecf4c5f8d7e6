"""Distance correlation (Székely, Rizzo and Bakirov 2007).

Let A and B be the matrices of Euclidean distances between the rows of x and of y, with their row and column means
removed. The squared distance covariance is the mean of A∘B, and

    dCor² = dCov²(x, y) / √(dCov²(x, x) dCov²(y, y)).

It lies between 0 and 1, is 0 exactly under independence, and has no bandwidth to choose. The default centring is that
of Székely and Rizzo (2014), which makes each dCov² unbiased. All pairs cost O(n²), but for scalars sorting gives the
same sums in O(n log n).

``estimator`` has the estimate and the test, and ``penalty`` the loss. ``distances`` has the sums.

Example:
    >>> import numpy as np, depbench
    >>> x = np.linspace(-1, 1, 1000)
    >>> round(depbench.estimate("dcor", x, 3 * x).value, 2), round(depbench.estimate("dcor", x, x**2).value, 1)
    (1.0, 0.5)
"""
