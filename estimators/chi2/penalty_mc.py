"""Chi-square information as a penalty, with a conditional model that ``update`` keeps current."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from depbench.core.batches import check_batch
from depbench.core.devices import full_precision
from depbench.core.errors import InputError
from depbench.core.limits import MAX_ELEMENTS, refuse_above
from depbench.core.options import check_choice, check_count, check_flag
from depbench.estimators.chi2.bounds import batch_mixture, plug_in, rescaled_bound
from depbench.estimators.models import online
from depbench.estimators.models.softmax import class_log_probs
from depbench.estimators.penalty import Penalty, Stratum, check_width, work_dtype
from depbench.estimators.transforms import design, standardize

_UPDATE_STEPS = 3
_REFIT_STEPS = 10
_MIXTURE_ROWS = 1024


class Chi2MonteCarloPenalty(Penalty):
    """CHI2 Eqs. 26 and 27 for a discrete s; for a continuous one, Eq. 11 normalised by the batch mixture.

    The model of s given the code is logistic or Gaussian, one for each level of z. An encoder exploits a
    model that lags, so ``update`` takes Newton steps, and a batch that the model plainly no longer fits is
    scored by a model fitted to that batch instead, and counted as stale.

    Args:
        debias: Use the lower bound 2 E_joint[r] − E_product[r²] − 1, at the best multiple of r − 1, in place
            of the paper's plug-in.
        model: ``"quadratic"`` sees shifts in each column's mean and spread; the paper's is ``"linear"``.
        memory: The rows over which old batches fade. By default 16 for each feature, and at least 128.
        refit_stale: With False, a stale model is counted but still used, as in the paper.
    """

    levels: Tensor  # (strata, z columns): the level of z that each model belongs to
    classes: Tensor  # (classes, s columns): the values of a discrete s seen so far
    weights: Tensor  # logistic: (strata, classes, features); Gaussian: second moments (strata, m, m)
    precision: Tensor  # logistic: (strata, classes, features, features), per remembered row
    remembered: Tensor  # (strata,): log of the rows behind each model

    def __init__(
        self,
        debias: bool = False,
        model: str = "quadratic",
        memory: int | None = None,
        refit_stale: bool = True,
        strata: str = "frequency",
    ) -> None:
        super().__init__(strata)
        check_flag("debias", debias)
        check_flag("refit_stale", refit_stale)
        check_choice("model", model, ("quadratic", "linear"))
        if memory is not None:
            check_count("memory", memory)
        self.debias, self.model, self.memory, self.refit_stale = debias, model, memory, refit_stale
        for name in ("levels", "classes"):
            self.register_buffer(name, torch.empty(0, dtype=torch.long))
        for name in ("weights", "precision", "remembered"):
            self.register_buffer(name, torch.empty(0))
        self._known: tuple[Tensor | None, list[list[int]]] = None, []

    def update(self, code: Tensor, s: Tensor, z: Tensor | None = None) -> None:
        code, s, z = check_batch(code, s, z, self.validate)
        if len(code) < self.min_rows:
            return
        # Buffers made in inference mode, as a validation pass may use, could never be updated outside it.
        with torch.inference_mode(False), torch.no_grad(), full_precision(code):
            for stratum in self.split(code, s, z)[0]:
                self.learn(stratum)

    def learn(self, stratum: Stratum) -> None:
        if not (stratum.code.is_floating_point() or stratum.s.is_floating_point()):
            return  # Two discrete sides are a table, which needs no model.
        features, target = self._sides(stratum)
        slot, is_new = self._grow(stratum.level, features, target)
        past = self.remembered[slot].exp() * online.retention(len(features), features.shape[1], self.memory)
        rows, weights = past + len(features), self.weights[slot].to(features)
        if target.is_floating_point():
            weights = (past * weights + len(features) * online.mean_moments(features, target)) / rows
        else:
            targets, precision = self._indicators(target, features), past * self.precision[slot].to(features)
            steps = _REFIT_STEPS if is_new else _UPDATE_STEPS
            weights, precision = online.softmax_steps(features, targets, weights, precision, steps)
            self.precision[slot] = precision / rows
        self.weights[slot], self.remembered[slot] = weights, rows.log()

    def score_batch(self, code: Tensor, s: Tensor, z: Tensor | None) -> Tensor:
        self._met_stale = False
        value = super().score_batch(code, s, z)
        if self._met_stale:
            self.count("stale_batches")
        return value

    def score(self, stratum: Stratum) -> Tensor:
        features, target = self._sides(stratum)
        slot = self._slot(stratum.level, features, target)
        if target.is_floating_point():
            return self._score_continuous(features, target, slot)
        return self._score_discrete(features, target, slot)

    def _sides(self, stratum: Stratum) -> tuple[Tensor, Tensor]:
        """Features of the predicting side, and the predicted side: the discrete one, if there is one."""
        source, target = stratum.code, stratum.s
        check_width("chi2-mc", source, target)
        if not source.is_floating_point() and target.is_floating_point():
            source, target = target, source
        features = design(source, work_dtype(source, target), 1 if self.model == "linear" else 2)
        features = torch.nn.functional.pad(features, (1, 0), value=1.0)
        return features, standardize(target) if target.is_floating_point() else target

    def _score_discrete(self, features: Tensor, labels: Tensor, slot: int | None) -> Tensor:
        if slot is not None:
            targets = self._indicators(labels, features)
            sizes = targets.sum(1).tolist()
            if sum(sizes) == len(labels):  # Otherwise the batch holds a class that the model never saw.
                weights = self.weights[slot].to(features, copy=True)  # So that a later update cannot alter it.
                if 0 in sizes:
                    present = [index for index, size in enumerate(sizes) if size]
                    weights, targets = weights[present], targets[present]
                probs = (weights @ features.T).softmax(0)
                value = self._from_class_probs(probs, targets)
                misfit = online.softmax_misfit(features.detach(), targets, probs.detach())
                if self._is_current(value, misfit, features, len(targets) - 1):
                    return value
        self._met_stale = True
        _check_classes(len(classes := labels.unique(dim=0)), features)
        targets = (labels == classes[:, None]).all(2).to(features)
        start, width = features.new_zeros(len(targets), features.shape[1]), features.shape[1]
        weights, _ = online.softmax_steps(
            features, targets, start, start.new_zeros(len(start), width, width), _REFIT_STEPS
        )
        return self._from_class_probs(class_log_probs(features, weights).exp(), targets)

    def _from_class_probs(self, probs: Tensor, targets: Tensor) -> Tensor:
        shares = targets.mean(1, keepdim=True)
        if not self.debias:
            return plug_in((probs * (targets / shares)).sum(0))
        ratio = probs / (probs.mean(1, keepdim=True) + 1e-12)
        return rescaled_bound((ratio * targets).sum(0), ((ratio - 1).square() * shares).sum(0))

    def _score_continuous(self, features: Tensor, target: Tensor, slot: int | None) -> Tensor:
        def scored(moments: Tensor, rows: float | Tensor) -> tuple[Tensor, Tensor]:
            coefficients, whitener = online.gaussian_model(moments, features.shape[1], rows)
            means, white = features @ (coefficients @ whitener), target @ whitener
            blocks = math.ceil(len(white) / _MIXTURE_ROWS)  # Interleaved, so a sorted batch still mixes.
            # Many blocks are recomputed in the backward pass, so that only one is in memory at a time.
            mix = batch_mixture if blocks <= 4 else partial(checkpoint, batch_mixture, use_reentrant=False)
            values = [mix(means[start::blocks], white[start::blocks], self.debias) for start in range(blocks)]
            return torch.stack(values).mean(), (white - means).detach()

        if slot is not None:
            value, errors = scored(self.weights[slot].to(features).clone(), self.remembered[slot].exp())
            if self._is_current(value, online.gaussian_misfit(features.detach(), errors), features, target.shape[1]):
                return value
        self._met_stale = True
        return scored(online.mean_moments(features, target), len(features))[0]

    def _is_current(self, value: Tensor, misfit: Tensor, features: Tensor, outputs: int) -> bool:
        """A current model passes the score test, and is not clearly worse than knowing nothing."""
        freedom = features.shape[1] * outputs
        negative = value.detach() < -4 * (math.sqrt(freedom) + 1) / len(features)
        stale = bool(negative | ~(misfit <= 3 * freedom + 25))  # The one look that a step with a continuous s needs.
        self._met_stale |= stale
        return not (stale and self.refit_stale)

    def _indicators(self, labels: Tensor, like: Tensor) -> Tensor:
        return (labels == self.classes.to(labels.device)[:, None]).all(2).to(like)

    def _slot(self, level: tuple[int, ...], features: Tensor, target: Tensor) -> int | None:
        """Which stored model serves this level of z, if any."""
        if len(self.levels) == 0:
            return None
        discrete = not target.is_floating_point()
        width = features.shape[1] + (0 if discrete else target.shape[1])
        fits = self.weights.shape[2] == width and self.levels.shape[1] == len(level)
        if not fits or discrete != (len(self.classes) > 0) or (discrete and self.classes.shape[1] != target.shape[1]):
            raise InputError(
                "This penalty took its shapes from its first batch, and the columns or types of code, s or z "
                "have changed since. Use a new penalty for each pair of variables."
            )
        if self._known[0] is not self.levels:  # The buffer is replaced whenever it changes, and read only then.
            self._known = self.levels, self.levels.tolist()
        return self._known[1].index(list(level)) if list(level) in self._known[1] else None

    def _grow(self, level: tuple[int, ...], features: Tensor, target: Tensor) -> tuple[int, bool]:
        """The slot of this level and whether it is new, after making room for it and for new classes."""
        slot, width = self._slot(level, features, target), features.shape[1]
        discrete, is_new = not target.is_floating_point(), slot is None
        if len(self.levels) == 0:
            size = width + target.shape[1]
            self.levels, self.remembered = (
                features.new_empty(0, len(level), dtype=torch.long),
                features.new_empty(0),
            )
            self.classes = self.levels.new_empty(0, target.shape[1])
            self.weights = features.new_empty((0, 0, width) if discrete else (0, size, size))
            self.precision = features.new_empty(0, 0, width, width)
        if slot is None:
            slot, self.levels = len(self.levels), torch.cat([self.levels, self.levels.new_tensor([level])])
            self.weights, self.precision = _extended(self.weights, 0, 1), _extended(self.precision, 0, 1)
            self.remembered = torch.cat([self.remembered, self.remembered.new_full((1,), -math.inf)])
        if discrete and not (known := self._indicators(target, features).sum(0) > 0).all():
            new = target[~known].unique(dim=0).to(self.classes.device)
            _check_classes(len(self.classes) + len(new), features)
            self.classes = torch.cat([self.classes, new])
            self.weights, self.precision = (
                _extended(self.weights, 1, len(new)),
                _extended(self.precision, 1, len(new)),
            )
        return slot, is_new


def _check_classes(classes: int, features: Tensor) -> None:
    """Newton's method weighs the features once for each class, and keeps a curvature for each."""
    size = classes * features.shape[1] * max(features.shape)
    refuse_above(size, MAX_ELEMENTS, "numbers in the chi2-mc penalty's model", "Merge rare labels, or use hsic.")


def _extended(tensor: Tensor, axis: int, count: int) -> Tensor:
    shape = list(tensor.shape)
    shape[axis] = count
    return torch.cat([tensor, tensor.new_zeros(shape)], axis)
