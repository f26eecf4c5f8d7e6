"""Variational bounds on mutual information, from a trained critic.

A critic T(x, y) is a network that learns to tell real pairs from shuffled ones. With E_joint over real pairs and
E_product over shuffled ones:

    mine     E_joint T − log E_product e^T               Belghazi et al. 2018
    nwj      E_joint T − E_product e^(T − 1)             Nguyen, Wainwright and Jordan 2010
    infonce  mean_i [T_ii − log mean_j e^(T_ij)]         van den Oord, Li and Vinyals 2018
    smile    mine, with e^T clipped to [e^−τ, e^τ]       Song and Ermon 2020
    club     E_joint T − E_product T, T = log q(y | x)   Cheng et al. 2020

The first three are lower bounds for any T, but only on rows that did not train it, so every value here is held out.
``club`` is an upper bound if q is right. No lower bound from n rows can show much more than log n nats.

``bounds`` has the formulas, ``critics`` the networks and ``fitting`` their training. ``estimator`` has the estimates
and the test, and ``penalty`` the losses.

Example:
    >>> import depbench
    >>> task = depbench.task("gaussian", rho=0.8)
    >>> result = depbench.estimate("infonce", *task.sample(2000, seed=0), steps=20, second_opinion=False)
    >>> round(result.value, 1), round(task.truth("mi"), 1)
    (0.5, 0.5)
"""
