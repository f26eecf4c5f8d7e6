"""Chi-square information from conditional densities: ``chi2-mc`` and ``chi2-quad``.

Chi-square information is the chi-square divergence of the joint distribution from the product of its margins. With the
density ratio r = p(x, y) / (p(x) p(y)), it is 0 exactly under independence, and

    chi2 = E_product[r²] − 1 = ∫∫ p(x | y) p(y | x) dx dy − 1.

The second form is Eq. 3 of Sattigeri, Ghosh and Hoffman, "Chi-square Information for Invariant Learning" (2020), cited
here as CHI2. It needs the two conditionals and nothing else. The estimators differ only in how they integrate it.

==============  ==============================================================================================
``estimators``  The two classes and their options.
``integrals``   The integrand, and the sums that take its place for a categorical variable.
``importance``  ``chi2-mc``: importance sampling, from a proposal that is fitted to the integrand.
``quadrature``  ``chi2-quad``: the midpoint rule over a scalar variable.
``learned``     From samples: learn the conditionals on some rows, and score them on the others.
==============  ==============================================================================================

The other modules hold the same integral as a training penalty.

Example:
    A Gaussian pair has chi2 = ρ² / (1 − ρ²). First from its known conditionals, then from rows:

    >>> import depbench
    >>> task = depbench.task("gaussian", rho=0.6)
    >>> round(depbench.estimate("chi2-quad", task).value, 4)
    0.5625
    >>> learned = depbench.estimate("chi2-mc", *task.sample(5000, seed=0))
    >>> learned.details["model"], round(learned.value, 1)
    ('Gaussian', 0.5)
"""
