"""Batches, penalties and comparisons that the tests of this folder share."""

import torch

import depbench

FIXED = ("hsic", "chi2-mc", "chi2-quad", "chi2-kde", "echo", "cca", "dcor")
NEURAL = ("mine", "nwj", "infonce", "smile", "club")
EVERY = FIXED + NEURAL
LEVELS = {"labels": 3, "quantity": None, "mixed": [2, None]}


def width_for(name, width=3):
    return 1 if name == "chi2-kde" else width


def draw(rows=120, width=1, kind="labels", dtype=torch.float64):
    """A code, an s of this kind that depends on it, and a binary z. Labels are floats, so they must be declared."""
    code = torch.randn(rows, width, dtype=dtype)
    noisy = code[:, 0] + 0.7 * torch.randn(rows, dtype=dtype)
    s = {
        "labels": (noisy > -0.4).to(dtype) + (noisy > 0.5),
        "quantity": noisy,
        "mixed": torch.stack([(noisy > 0).to(dtype), code[:, -1] + torch.randn(rows, dtype=dtype)], 1),
    }[kind]
    return code, s, (torch.rand(rows) < 0.4).to(dtype)


def declared(name, kind="labels", validate=True, z=2, **options):
    penalty = depbench.penalty(name, levels={"s": LEVELS[kind], "z": z}, **options)
    penalty.validate = validate
    return penalty


def step(penalty, code, *rest, **more):
    """Update, score and differentiate. Returns the value and the gradient in the code."""
    code = code.detach().requires_grad_()
    penalty.update(code, *rest, **more)
    value = penalty(code, *rest, **more)
    return value.detach(), torch.autograd.grad(value.sum(), code)[0]


def assert_same_step(found, expected, tolerance=1e-6):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() <= tolerance * (theirs.norm() + 1e-3), (found[0], expected[0])
