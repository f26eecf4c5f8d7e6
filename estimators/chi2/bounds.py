"""Chi-square information from a density ratio r = p(x, y) / (p(x) p(y))."""

import math

from torch import Tensor

# However few the rows, a ratio may reach this.
_LEAST_CAP = 4.0


def chi2_terms(own: Tensor, product_squares: Tensor | None) -> Tensor:
    """Per-row terms whose mean estimates chi2, from r on each row's own pair, shape (n,).

    Without ``product_squares`` it is the plug-in E_joint[r] − 1 (CHI2 Eqs. 8, 16), whose error is first
    order in r's. With each row's mean of r² over independent partners, it is 2 E_joint[r] − E_product[r²] − 1:
    a lower bound that falls short by exactly E_product[(r − true r)²].
    """
    if product_squares is None:
        return own - 1
    return 2 * own - product_squares - 1


def ratio_cap(rows: float) -> float:
    """The largest ratio that a sample can check. Beyond √n, one row would outweigh the standard error."""
    return max(_LEAST_CAP, math.sqrt(rows))
