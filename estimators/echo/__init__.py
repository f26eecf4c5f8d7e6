"""Mutual information as the rate of an echo-noise channel (Brekelmans, Moyer, Galstyan and Ver Steeg 2019).

The channel is y = f(x) + S(x) ε, where the noise ε is itself a draw of y from another row. Then y and ε have the same
entropy, which cancels, and the mutual information has a closed form:

    I(x; y) = −E log |det S(x)|.

That is exact for an encoder built this way, which is what ``channel`` provides. On other data, ``estimator`` fits f and
S, and reports the held-out rate. It equals the mutual information where the residual has the shape of y's marginal, as
for Gaussians, and is too low elsewhere. ``penalty`` is the same fit as a loss.

Example:
    >>> import depbench
    >>> task = depbench.task("gaussian", rho=0.8)
    >>> result = depbench.estimate("echo", *task.sample(2000, seed=0))
    >>> round(result.value, 1), round(task.truth("mi"), 1)
    (0.5, 0.5)
"""
