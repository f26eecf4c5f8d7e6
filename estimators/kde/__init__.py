"""Chi-square information from a kernel density table (Mary, Calauzènes and El Karoui 2019).

A Gaussian kernel spreads each row over a grid, which gives a table P of the joint density of two scalars. With

    Q_ij = P_ij / √(P_i· P_·j),

chi-square information is Σ Q² − 1, and Q's second singular value is the Hirschfeld-Gebelein-Rényi (HGR) maximal
correlation. Smoothing biases that plug-in value downward and sampling noise biases it upward. So the default estimate
takes the density ratio r from the other folds' table, and reports the held-out lower bound
2 E_joint[r] − E_product[r²] − 1. A grid needs a number of nodes exponential in the columns, so x and y must be scalars.

``estimator`` has the estimate and ``penalty`` the loss. ``tables`` has the differentiable tables that both use.

Example:
    >>> import depbench
    >>> task = depbench.task("gaussian", rho=0.5)
    >>> result = depbench.estimate("chi2-kde", *task.sample(5000, seed=0))
    >>> round(result.value, 1), round(task.truth("chi2"), 1), round(result.details["hgr"], 1)
    (0.3, 0.3, 0.5)
"""
