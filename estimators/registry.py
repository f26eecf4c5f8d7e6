"""Estimators and penalties by name. Entries are import paths, so each is loaded only when it is used."""

from typing import Any

from depbench.core.errors import InputError, unknown_name
from depbench.core.options import construct, load
from depbench.estimators.base import Estimator
from depbench.estimators.penalty import Penalty

ESTIMATORS = {
    "chi2-mc": "depbench.estimators.chi2.estimators:Chi2MonteCarlo",
    "chi2-quad": "depbench.estimators.chi2.estimators:Chi2Quadrature",
    "chi2-kde": "depbench.estimators.kde.estimator:Chi2Kde",
    "echo": "depbench.estimators.echo.estimator:Echo",
    "hsic": "depbench.estimators.hsic.estimator:Hsic",
    "ksg": "depbench.estimators.rivals.ksg:Ksg",
    "cca": "depbench.estimators.rivals.cca:Cca",
    "dcor": "depbench.estimators.rivals.dcor:Dcor",
    "mine": "depbench.estimators.rivals.neural:Mine",
    "nwj": "depbench.estimators.rivals.neural:Nwj",
    "infonce": "depbench.estimators.rivals.neural:InfoNce",
    "smile": "depbench.estimators.rivals.neural:Smile",
    "club": "depbench.estimators.rivals.neural:Club",
}

PENALTIES = {
    "chi2-mc": "depbench.estimators.chi2.penalty_mc:Chi2MonteCarloPenalty",
    "chi2-quad": "depbench.estimators.chi2.penalty_quad:Chi2QuadraturePenalty",
    "chi2-kde": "depbench.estimators.kde.penalty:Chi2KdePenalty",
    "echo": "depbench.estimators.echo.penalty:EchoPenalty",
    "hsic": "depbench.estimators.hsic.penalty:HsicPenalty",
    "cca": "depbench.estimators.rivals.cca:CcaPenalty",
    "dcor": "depbench.estimators.rivals.dcor:DcorPenalty",
    "mine": "depbench.estimators.rivals.neural_penalty:MinePenalty",
    "nwj": "depbench.estimators.rivals.neural_penalty:NwjPenalty",
    "infonce": "depbench.estimators.rivals.neural_penalty:InfoNcePenalty",
    "smile": "depbench.estimators.rivals.neural_penalty:SmilePenalty",
    "club": "depbench.estimators.rivals.neural_penalty:ClubPenalty",
}


def _build(kind: str, table: dict[str, str], base: type, name: str, options: dict[str, Any]) -> Any:
    if not isinstance(name, str) or (name not in table and ":" not in name):
        raise unknown_name(kind, name, table)
    found = load(table.get(name, name))
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{name} is not a subclass of depbench.{base.__name__}.")
    return construct(found, name, options)


def estimator(name: str, /, **options: Any) -> Estimator:
    """The estimator with this name, or at this ``module:Class``."""
    return _build("estimator", ESTIMATORS, Estimator, name, options)


def penalty(name: str, /, **options: Any) -> Penalty:
    """A training penalty: an ``nn.Module`` whose shapes come from its first batch.

    Example:
        >>> fair = penalty("chi2-mc")
        >>> fair.update(code, s, z=y)
        >>> loss = task_loss + fair(code, s, z=y)
    """
    return _build("penalty", PENALTIES, Penalty, name, options)
