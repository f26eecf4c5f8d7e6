"""The doubts of `audit`."""

import numpy as np

import depbench

from .samples import normal


def audited(rows=210, columns=1, first_label=0, z_levels=1, run=1):
    s = np.arange(rows) // run % 2
    s[0] = first_label
    code = np.repeat(normal(rows // run, columns), run, axis=0)
    return depbench.audit(code, s, np.arange(rows) % z_levels, independent=True)


CASES = {
    "audit-few-rows": (audited, 199, 200),
    "audit-many-columns": (lambda columns: audited(60, columns), 21, 20),
    "audit-neighbouring-rows": (lambda run: audited(run=run), 5, 1),
    "audit-rare-labels": (lambda label: audited(60, first_label=label), 2, 0),
    "audit-z-fixes-s": (lambda levels: audited(60, z_levels=levels), 2, 3),
}
