"""``auto``: the default estimate, test and loss. The benchmark judges each like any other entrant.

The estimate
    No one model suits every kind of dependence. But any function T(x, y) gives a lower bound on mutual information,
    InfoNCE (van den Oord, Li and Vinyals 2018). For a block of m rows,

        mi ≥ mean_i [T(x_i, y_i) − log mean_j exp T(x_i, y_j)],

    and the best T is the log density ratio, log p(x, y) / (p(x) p(y)). So models of T can be compared on held-out rows,
    without knowing the truth. ``auto`` fits several, adds them up with the weights that maximise the held-out bound,
    and reports that bound. The same ensemble gives chi-square information. Start at ``estimate/estimator.py``.

The test
    It regresses z out of functions of x and of y, and asks whether the products of the residuals have mean 0. It needs
    no permutations. docs/methods/auto.md has the method.

The loss
    A training penalty that holds against an encoder that looks for what it cannot see. See docs/methods/penalties.md.

Example:
    A cross has no correlation, and 0.4 nats:

    >>> import depbench
    >>> task = depbench.task("cross", rho=0.9)
    >>> x, y = task.sample(3000, seed=0)
    >>> round(depbench.estimate("auto", x, y).value, 1), round(task.truth("mi"), 1)
    (0.4, 0.4)
    >>> depbench.independence_test("auto", x, y).pvalue < 1e-6
    True
"""
