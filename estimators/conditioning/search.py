"""Which terms a regression on z is offered: a fixed set at first, and then those that a search of the residuals finds.

No fixed set of terms holds sin(z₁ + … + z₅), or a jump at an unknown place, on a few hundred rows. One spline along the
right direction does, and so does one step at the right place. So the regression grows in stages:

1. Splines of each coordinate, their products, and slopes that differ by category.
2. Ridges: curves along directions that projection pursuit finds (Friedman and Stuetzle 1981). Corners: jumps along one
   coordinate whose height depends on another, as in "over 65 and in arrears".
3. From the residuals of that fit: jumps, fine splines, tensor-product surfaces, narrow bumps, ridges of a quadratic
   form, and in a wide z single products of any two coordinates.

``scripts/ablations/test.py`` measures what each family of terms buys.
"""

import math
from dataclasses import dataclass
from itertools import combinations

import torch
from scipy.special import chdtri
from torch import Tensor
from torch.nn.functional import avg_pool1d

from depbench.core.randomness import Random
from depbench.estimators.conditioning.regression import (
    COARSE_SPLINE,
    FINE_SPLINE,
    MAX_CUBIC_COORDINATES,
    Patch,
    Smoother,
    affordable_spline,
    bumps,
    by_label_blocks,
    indicators,
    interaction_blocks,
    monomials,
    octaves,
    products,
    robust_scores,
    spline,
    spline_blocks,
    weighted_terms,
)
from depbench.estimators.preprocessing import Whitening, uniform_scores, z_scores

# Only this many coordinates get curves and interactions. The others enter by their first two powers.
MAX_LEADING = 8
# The search for a direction takes so many inputs at most, or so many before their products, and needs so many rows.
_MAX_RIDGE_INPUTS = 32
_MAX_QUADRATIC_INPUTS = 6
_MIN_PURSUIT_ROWS = 100
# It needs so many rows for each input, and for each term that it holds fixed.
_ROWS_PER_INPUT = 15
_ROWS_PER_HELD_TERM = 4
_MEAN_RIDGES = 2
# A curve of a quadratic form is sought only where the other terms need so many degrees of freedom for each coordinate.
_INTRICATE_FREEDOM = 5
_MAX_LABEL_TERMS = 128
# A second round finds the jumps that larger ones had hidden. It is spared unless the first has lowered a target's
# sum of squares by so many variances of its noise.
_GROWTH_ROUNDS = 2
_MIN_GAIN = 10.0

# A link is so many cosines of tanh(index / reach), which is about seven periods over a normal index.
_LINK_COSINES = 14
_LINK_REACH = 2.5
# A start is sought with waves of these frequencies, along enough random directions for one to be within reach.
_SCANNED_FREQUENCIES = (1.0, 2.0, 3.0, 4.5)
_DIRECTIONS_PER_INPUT = 32
_MAX_DIRECTIONS = 160
# In pure noise, the search finds a ridge that explains more than this many variances about once in 30: so many for the
# link, and so many for each input.
_CHANCE_OF_LINK = 25
_CHANCE_OF_INPUT = 5

_MAX_JUMPS = 16
# Of three squared scores of jumps. Noise exceeds it about once in ten, with the search over all places counted.
_MIN_STAIRS_SCORE = 23.0
_TRIAL_SPLINE = 5


@dataclass(frozen=True)
class Ridge:
    """A curve along one direction.

    Attributes:
        index: (rows,), the inputs along that direction.
        gradients: (rows, inputs), how the curve changes as the direction turns.
    """

    index: Tensor
    gradients: Tensor

    def blocks(self) -> list[Tensor]:
        return [*spline_blocks(self.index, COARSE_SPLINE), self.gradients / 10]


@dataclass(frozen=True)
class Design:
    """What the regressions on one patch start from. Given the leading coordinates, it depends on no response.

    Attributes:
        leading: (rows, k), the coordinates that get curves and interactions.
        base: The blocks of terms that every regression is offered.
        rough: A regression on all of those, with fixed priors.
        fine: A fine spline of each leading coordinate.
        coarse: Likewise a coarse one.
        simple: Their curves and low products, as many as leave most of the rows free.
        stiff: A regression on those.
        ridge_inputs: Whitened coordinates: all of them, or with too few rows for that, the leading ones.
    """

    patch: Patch
    leading: Tensor
    base: list[Tensor]
    rough: Smoother
    fine: list[Tensor]
    coarse: list[Tensor]
    simple: Tensor
    stiff: Smoother
    ridge_inputs: Tensor

    @classmethod
    def of(cls, patch: Patch, leading: Tensor) -> "Design | None":
        """None if the strata hold all that the terms could."""
        strata = patch.strata
        rows, width = patch.coordinates.shape
        curves = [affordable_spline(column, COARSE_SPLINE) for column in leading.T]
        base = _base_blocks(patch, leading, curves)
        if not base:
            return None
        rough = Smoother.quick(strata, torch.cat(base, 1))
        fine = [affordable_spline(column, FINE_SPLINE) for column in leading.T]
        if leading.shape[1] < 2:  # One coordinate has no products, ridges or corners.
            return cls(patch, leading, base, rough, fine, [], leading, rough, leading)
        coarse = [spline(column, _TRIAL_SPLINE) for column in leading.T]
        cubics = [monomials(leading, 3)] if leading.shape[1] <= MAX_CUBIC_COORDINATES else []
        simple = torch.cat([monomials(leading, 2), *curves, *cubics], 1)[:, : rows // _ROWS_PER_HELD_TERM]
        stiff = Smoother.quick(strata, strata.centred(torch.cat([leading, simple], 1)))
        is_affordable = width <= min(_MAX_RIDGE_INPUTS, rows // _ROWS_PER_INPUT)
        inputs = _whitened(patch.coordinates if is_affordable else leading)
        return cls(patch, leading, base, rough, fine, coarse, simple, stiff, inputs)


def leading_coordinates(patch: Patch, scores: Tensor) -> Tensor:
    """The coordinates whose slope and bend say most about any of the scores (rows, k), or about their squares.

    They are chosen one by one, each on what the earlier ones leave, since real columns come in correlated families. For
    the same reason, what many columns do together runs along their principal axes, so those are candidates too.
    """
    coordinates = torch.cat([patch.coordinates, _principal_axes(patch.coordinates)], 1)
    slopes = z_scores(coordinates)
    bends = z_scores((2 * math.pi * uniform_scores(coordinates)).cos())
    targets = z_scores(torch.cat([scores, scores.square()], 1))
    chosen: list[int] = []
    for _ in range(MAX_LEADING):
        relevance = ((slopes.T @ targets).square() + (bends.T @ targets).square()).amax(1)
        relevance[chosen] = -1
        chosen.append(int(relevance.argmax()))
        targets = _beyond(_orthonormal(torch.cat([slopes[:, chosen], bends[:, chosen]], 1)), targets)
    return coordinates[:, chosen]


def _principal_axes(coordinates: Tensor, count: int = 4) -> Tensor:
    left, _, _ = torch.linalg.svd(z_scores(coordinates), full_matrices=False)
    return robust_scores(left[:, :count])


def _base_blocks(patch: Patch, leading: Tensor, curves: list[Tensor]) -> list[Tensor]:
    """The terms that every regression on this patch is offered, centred.

    The curved ones are freed of the leading slopes. Otherwise a slope would be evidence for a whole block of curves.
    """
    strata = patch.strata
    scale = max(1, patch.coordinates.shape[1]) ** -0.5
    raw = z_scores(patch.numbers)
    flat = [scale * raw, scale * patch.coordinates, *leading.split(1, 1)]
    flat += [indicators(column, _MAX_LABEL_TERMS) for column in patch.labels.T]
    curved = [scale * z_scores(raw.square())]
    for curve in curves:
        curved += octaves(curve)
    curved += interaction_blocks(leading)
    curved += by_label_blocks(patch.labels, patch.coordinates[:, : min(patch.continuous, MAX_LEADING)])
    plane = Smoother.quick(strata, strata.centred(leading))
    return strata.centred_blocks(flat) + [block - plane.curve(block) for block in strata.centred_blocks(curved)]


def selection_cost(patch: Patch) -> float:
    """What a block pays to stay in a regression. Among more coordinates, the luckiest of them looks better."""
    return max(1.0, math.log(max(1, patch.coordinates.shape[1]) / 2))


def _ridges(design: Design, targets: Tensor, known: list[Tensor], random: Random, most: int = 1) -> list[Ridge]:
    """Beyond a plane and the ``known`` terms."""
    inputs = design.ridge_inputs
    if inputs.shape[1] < 2 or len(inputs) < _MIN_PURSUIT_ROWS:
        return []
    plane = [inputs]
    if design.patch.coordinates.shape[1] > inputs.shape[1]:
        plane.append(design.patch.coordinates[:, : len(inputs) // _ROWS_PER_HELD_TERM])
    return pursue(inputs, torch.cat([*plane, *known], 1), targets, most, random)


def _quadratic_ridges(patch: Patch, targets: Tensor, random: Random) -> list[Ridge]:
    """Curves of a quadratic form, such as sin(z₁z₂) or exp(−‖z‖²)."""
    coordinates = patch.coordinates[:, : patch.continuous]
    if not 2 <= patch.continuous <= _MAX_QUADRATIC_INPUTS or len(targets) < _MIN_PURSUIT_ROWS:
        return []
    inputs = _whitened(torch.cat([coordinates, monomials(coordinates, 2)], 1))
    return pursue(inputs, inputs, targets, 1, random)


def _distinct(ridges: list[Ridge], known: Tensor, same_direction: float = 0.998) -> list[Ridge]:
    """Without those that run along another, or along one of the ``known`` columns, which have their splines."""
    if not ridges:
        return []
    kept = []
    directions = z_scores(known)
    for ridge in ridges:
        index = z_scores(ridge.index[:, None])
        # Two ridges whose indexes correlate more than ``same_direction`` are one, and the first one's gradients make up
        # the difference.
        if (directions * index).mean(0).abs().max() < same_direction:
            kept.append(ridge)
            directions = torch.cat([directions, index], 1)
    return kept


def mean_smoother(design: Design, targets: Tensor, random: Random) -> Smoother:
    """Fit, add the terms that the residuals ask for, and fit again."""
    patch, leading = design.patch, design.leading
    strata = patch.strata
    cost = selection_cost(patch)
    # Beyond the simple terms a direction is found exactly, if it shows there. Beyond a sum of smooth curves it shows
    # more often. A ridge that only stood in for such a sum would take much noise with it.
    exact = _ridges(design, targets, [design.simple], random, _MEAN_RIDGES)
    ridges = _distinct(exact + _ridges(design, targets, design.coarse, random), leading)
    corners = corner_blocks(leading, targets, design.stiff) if leading.shape[1] > 1 else []
    offered = design.base + strata.centred_blocks(corners + [block for ridge in ridges for block in ridge.blocks()])
    chosen = weighted_terms(offered, targets, strata.free_rows, cost)
    smoother = Smoother.of_blocks(strata, chosen)
    for growth in range(_GROWTH_ROUNDS):
        left = z_scores(targets - smoother.curve(targets))
        along = torch.cat([leading, *(ridge.index[:, None] for ridge in ridges)], 1)
        more = jump_blocks(along, left, smoother)
        if patch.coordinates.shape[1] > MAX_LEADING:
            more += product_blocks(patch.coordinates, left, smoother)
        if growth == 0:
            fine = design.fine + [affordable_spline(ridge.index, FINE_SPLINE) for ridge in ridges]
            more += fine_blocks(fine, left) + surface_blocks(design, left) + narrow_bumps(leading, smoother)
        is_intricate = smoother.freedom > _INTRICATE_FREEDOM * patch.continuous
        found = _distinct(_quadratic_ridges(patch, left, random), along) if is_intricate else []
        more += [block for ridge in found for block in ridge.blocks()]
        if not more:
            break
        ridges += found
        chosen = weighted_terms(chosen + strata.centred_blocks(more), targets, strata.free_rows, cost)
        earlier, smoother = smoother, Smoother.of_blocks(strata, chosen)
        gains = (targets - earlier.curve(targets)).var(0) / (targets - smoother.curve(targets)).var(0) - 1
        if not len(targets) * gains.nan_to_num().max() > _MIN_GAIN:
            break
    return smoother


def ridge_blocks(design: Design, targets: Tensor, random: Random) -> list[Tensor]:
    """Centred, of one ridge for each target that has one."""
    ridges = _distinct(_ridges(design, targets, [], random), design.leading)
    return design.patch.strata.centred_blocks([block for ridge in ridges for block in ridge.blocks()])


def _whitened(inputs: Tensor) -> Tensor:
    """Uncorrelated inputs, each as near to its original as can be. Directions with hardly any variance stay small."""
    return Whitening.fit(inputs, ridge=0.01, symmetric=True)(inputs)


def pursue(
    inputs: Tensor, known: Tensor, targets: Tensor, most: int, random: Random, search_rows: int = 1024
) -> list[Ridge]:
    """For each of the targets (rows, any), up to ``most`` ridges of whitened inputs (rows, k).

    A ridge must explain what the ``known`` terms (rows, any) do not. They are fitted along with it, so that they do not
    pull its direction aside.
    """
    # The search uses ``search_rows`` rows. What they get wrong about a direction, its ``gradients`` put right.
    rows = random.permutation(len(inputs))[:search_rows]
    seen = inputs[rows]
    basis = _orthonormal(torch.nn.functional.pad(known[rows], (1, 0), value=1.0))
    free_rows = len(rows) - _LINK_COSINES - inputs.shape[1] - basis.shape[1]
    by_chance = _CHANCE_OF_LINK + _CHANCE_OF_INPUT * inputs.shape[1]
    ridges = []
    for target in targets[rows].T:
        slopes = seen.T @ target
        residual = _beyond(basis, target)
        for _ in range(most):
            start = _best_start(seen, residual, slopes, random)
            if start is None:
                break
            direction, link, remainder = _refined(seen, basis, residual, start)
            error = float(remainder.square().sum())
            explained = float(residual.square().sum()) - error
            if not explained * free_rows > by_chance * error:
                break
            residual = remainder
            index = inputs @ direction
            steepness = _link_slopes(index, link)
            ridges.append(Ridge(index, inputs * (steepness / steepness.square().mean().sqrt())[:, None]))
    return ridges


def _orthonormal(terms: Tensor) -> Tensor:
    """Nearly: a slight ridge lets collinear terms through."""
    gram = terms.T @ terms
    gram.diagonal().mul_(1 + 1e-8).add_(1e-9)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(gram, upper=True), terms, upper=True, left=False)


def _beyond(basis: Tensor, values: Tensor) -> Tensor:
    return values - basis @ (basis.T @ values)


def _best_start(
    inputs: Tensor, residual: Tensor, slopes: Tensor, random: Random, min_power: float = 9.0
) -> Tensor | None:
    """The direction along which a wave fits best, if any does: the slope, an axis, or one of curvature or of chance."""
    width = inputs.shape[1]
    curvature = torch.linalg.eigh(inputs.T @ (inputs * residual[:, None])).eigenvectors
    axes = torch.eye(width, dtype=inputs.dtype, device=inputs.device)
    drawn = random.normal(width, min(_MAX_DIRECTIONS, _DIRECTIONS_PER_INPUT * (width - 1))).double()
    directions = torch.nn.functional.normalize(torch.cat([slopes[:, None], curvature, axes, drawn], 1), dim=0)
    power = _wave_power((directions.T.float() @ inputs.T.float()), residual.float())
    # Noise alone gives a best power of about ``min_power`` times its variance.
    if not power.max() > min_power * residual.square().sum():
        return None
    return directions[:, power.argmax()]


def _wave_power(indexes: Tensor, residual: Tensor, step: float = 0.125, reach: int = 48) -> Tensor:
    """For each of (directions, rows), the residual's periodogram summed over the scanned frequencies.

    The residual is first summed in bins of width ``step``, ``reach`` of them on each side, which spares most cosines.
    """
    bins = indexes.div_(step).add_(reach + 0.5).clamp_(0, 2 * reach).long()
    sums = indexes.new_zeros(len(bins), 2 * reach + 1).scatter_add_(1, bins, residual.expand_as(bins))
    centres = step * torch.arange(-reach, reach + 1, device=sums.device, dtype=sums.dtype)
    phases = centres[:, None] * sums.new_tensor(_SCANNED_FREQUENCIES)
    return (sums @ torch.cat([phases.cos(), phases.sin()], 1)).square().sum(1)


def _refined(
    inputs: Tensor, basis: Tensor, target: Tensor, direction: Tensor, newton_steps: int = 8, min_progress: float = 2e-3
) -> tuple[Tensor, Tensor, Tensor]:
    """Gauss-Newton steps on a direction. Gives the best one, the coefficients of its link, and the residual."""
    least_error = math.inf
    for _ in range(newton_steps):
        index = inputs @ direction
        design = _beyond(basis, _link_angles(index).cos())
        link = _least_squares(design, target)
        residual = target - design @ link
        error = float(residual.square().sum())
        if error < least_error:
            best = (direction, link, residual)
        # A step that lowers the squared error by less than ``min_progress`` ends the search.
        if not error < (1 - min_progress) * least_error:
            break
        least_error = error
        across = inputs - index[:, None] * direction
        gradients = _beyond(basis, across * _link_slopes(index, link)[:, None])
        step = _least_squares(torch.cat([gradients, design], 1), residual)[: len(direction)]
        direction = torch.nn.functional.normalize(direction + step, dim=0)
    return best


def _link_angles(index: Tensor) -> Tensor:
    """The link is a cosine series in these angles, (rows, cosines)."""
    orders = torch.arange(1, _LINK_COSINES + 1, device=index.device)
    return (math.pi / 2 * (1 + (index / _LINK_REACH).tanh()))[:, None] * orders


def _link_slopes(index: Tensor, link: Tensor) -> Tensor:
    orders = torch.arange(1, _LINK_COSINES + 1, device=index.device)
    stretch = math.pi / (2 * _LINK_REACH) * (1 - (index / _LINK_REACH).tanh().square())
    return -(_link_angles(index).sin() @ (orders * link)) * stretch


def _least_squares(design: Tensor, target: Tensor, link_ridge: float = 1e-5) -> Tensor:
    """With a slight ridge, since a link is nearly collinear with the known terms."""
    gram = design.T @ design
    gram.diagonal().add_(link_ridge * len(design))
    return torch.linalg.solve(gram, design.T @ target)


def corner_blocks(
    coordinates: Tensor, targets: Tensor, smooth: Smoother, score_of_one_pair: float = 9.0, placing_rounds: int = 2
) -> list[Tensor]:
    """For each of the targets (rows, any), the best jump whose height is a slope, and the best whose height jumps.

    ``smooth`` should be a stiff regression: a supple one rounds a corner off, and makes it hard to place.
    """
    columns = coordinates.T.contiguous()
    orders = columns.argsort(1)
    first, second = (~torch.eye(len(columns), dtype=torch.bool, device=columns.device)).nonzero().T
    halves = (columns > columns.median(1, keepdim=True).values).double()
    # The squared score that a corner needs. Its smooth part is fitted already, so noise seldom comes near.
    min_corner_score = score_of_one_pair + 2 * math.log(len(first))
    blocks = []
    for residual in z_scores(targets - smooth.curve(targets)).T:
        scores, steps = _best_steps(columns[first], orders[first], residual, columns[second])
        best = scores.argmax()
        if scores[best] > min_corner_score:
            height = columns[second[best]]
            blocks.append(_corner_terms(_placed(columns[first[best]], steps[best], height, residual, smooth), height))

        _, steps = _best_steps(columns[first], orders[first], residual, halves[second])
        scores, heights = _best_steps(columns[second], orders[second], residual, steps)
        best = scores.argmax()
        if scores[best] > min_corner_score:
            step = steps[best]
            height = heights[best]
            for _ in range(placing_rounds):
                step = _placed(columns[first[best]], step, height, residual, smooth)
                height = _placed(columns[second[best]], height, step, residual, smooth)
            blocks.append(_corner_terms(step, height))
    return blocks


def _corner_terms(step: Tensor, height: Tensor) -> Tensor:
    return torch.stack([step * height, step, height], 1)


def _best_steps(columns: Tensor, orders: Tensor, residual: Tensor, heights: Tensor) -> tuple[Tensor, Tensor]:
    """For each of (pairs, rows), the best step to multiply its centred height by, after its squared score."""
    centred = (heights - heights.mean(1, keepdim=True)).gather(1, orders)
    below = centred.square().cumsum(1)
    shares = (below / below[:, -1:]).nan_to_num()
    sums = (residual[orders] * centred).cumsum(1)
    best = ((sums - shares * sums[:, -1:]).square() / (below * (1 - shares)).clamp(min=1)).max(1, keepdim=True)
    edges = columns.gather(1, orders.gather(1, best.indices))
    return best.values[:, 0], (columns > edges).double()


def _placed(column: Tensor, step: Tensor, height: Tensor, residual: Tensor, smooth: Smoother) -> Tensor:
    """The step moved to where the squared error is least, with the size of its jump held as fitted."""
    terms = _corner_terms(step, height)
    unfitted = terms - smooth.fitted(terms)
    coefficients = torch.linalg.pinv(unfitted.T @ unfitted, hermitian=True) @ (unfitted.T @ residual)
    jump = coefficients[0] * height + coefficients[1]
    without_step = residual - unfitted @ coefficients + jump * step
    order = column.argsort()
    # What each row would gain from lying above the step.
    gains = (2 * without_step * jump - jump.square())[order]
    return (column > column[order[gains.cumsum(0).argmin()]]).double()


def jump_blocks(
    coordinates: Tensor, residuals: Tensor, smoother: Smoother, min_jump_score: float = 6.0, stretches: int = 12
) -> list[Tensor]:
    """Steps 1[u > t] along the coordinates (rows, k) that explain much of the standardised residuals (rows, any)."""
    rows = len(coordinates)
    # Each stretch of a coordinate may hold one jump.
    stretch = math.ceil(rows / stretches)
    axes = (smoother.axes * (smoother.weights / (1 + smoother.weights)).sqrt()).float()
    found: list[tuple[float, Tensor]] = []
    for column in coordinates.T:
        ordered, order = column.sort()
        along = residuals[order].T
        # Where the noise is larger than elsewhere, so are its chance steps.
        noise = avg_pool1d(along.square(), 2 * stretch + 1, 1, stretch, count_include_pad=False).clamp(min=1)
        scores = along.cumsum(1).square() / (noise * _unfitted_variance(axes[order]).clamp(min=1))
        scores = scores[:, :-1] * (ordered[1:] > ordered[:-1])
        by_stretch = torch.nn.functional.pad(scores, (0, stretch * stretches - rows + 1)).unflatten(1, (stretches, -1))
        # Jumps come in stairs, so a coordinate is judged by its three best together.
        has_stairs = by_stretch.amax(2).topk(3).values.sum(1) > _MIN_STAIRS_SCORE
        if not has_stairs.any():
            continue
        best = by_stretch[has_stairs].amax(0).max(1)
        for index in (best.values > min_jump_score).nonzero()[:, 0].tolist():
            edge = ordered[index * stretch + best.indices[index]]
            found.append((float(best.values[index]), (column > edge).to(column.dtype)[:, None]))
    found.sort(key=lambda jump: -jump[0])
    return [step for _, step in found[:_MAX_JUMPS]]


def _unfitted_variance(axes: Tensor, step_places: int = 96) -> Tensor:
    """Of the step after each row, what a regression with the hat matrix axes @ axes.T cannot already fit."""
    rows = len(axes)
    # The variance of a step is worked out at ``step_places`` places, and read off between them.
    size = math.ceil(rows / step_places)
    places = rows // size
    below = size * torch.arange(1, places + 1, device=axes.device)
    fitted = axes[: places * size].unflatten(0, (places, size)).sum(1).cumsum(0).square().sum(1)
    nearest = (torch.arange(rows, device=axes.device) - size // 2).div(size, rounding_mode="floor")
    return (below * (1 - below / rows) - fitted)[nearest.clamp(0, places - 1)]


def fine_blocks(splines: list[Tensor], residuals: Tensor) -> list[Tensor]:
    """Those of the fine splines along which the residuals still have a pattern."""
    blocks = []
    for trial in splines:
        halves = (trial[:, : FINE_SPLINE // 2], trial)
        # A single coordinate can afford its fine spline whatever the evidence.
        if len(splines) == 1 or any(_surplus(part, residuals) > 0 for part in halves):
            blocks += octaves(trial)
    return blocks


def product_blocks(
    coordinates: Tensor, residuals: Tensor, smoother: Smoother, trials: int = 8, score_of_one_pair: float = 3.0
) -> list[Tensor]:
    """Of all products of two coordinates, and squares, those that explain much of the standardised residuals.

    One matrix product ranks them, and the best ``trials`` are scored beyond what the regression can already fit.
    """
    centred = z_scores(coordinates)
    sizes = (centred.square().T @ centred.square()).clamp(min=1)
    scores = torch.stack([(centred.T @ (centred * residual[:, None])).square() / sizes for residual in residuals.T])
    width = coordinates.shape[1]
    best = scores.amax(0).triu().flatten().topk(trials).indices
    terms = centred[:, best // width] * centred[:, best % width]
    variances = ((terms - smoother.fitted(terms)) * terms).sum(0).clamp(min=1)
    is_real = (residuals.T @ terms).square().amax(0) / variances > score_of_one_pair + 2 * math.log(width**2 / 2)
    return list(terms[:, is_real].T[:, :, None])


def narrow_bumps(coordinates: Tensor, smoother: Smoother, count: int = 120, min_freedom: float = 8.0) -> list[Tensor]:
    """Where a fit needs ``min_freedom`` degrees of freedom for each coordinate, it is likely to need finer terms."""
    width = coordinates.shape[1]
    if width < 2 or smoother.freedom < min_freedom * width:
        return []
    return [bumps(coordinates, count, width / 3)]


def surface_blocks(design: Design, residuals: Tensor, max_surfaces: int = 2) -> list[Tensor]:
    """Tensor-product splines in the pairs of coordinates whose coarse one explains most of the residuals."""
    coarse = design.coarse
    found = []
    for first, second in combinations(range(len(coarse)), 2):
        found.append((_surplus(products(coarse[first], coarse[second]), residuals), first, second))
    blocks = []
    for surplus, first, second in sorted(found, reverse=True)[:max_surfaces]:
        if surplus > 0:
            blocks += _surface(design.leading[:, first], design.leading[:, second])
    return blocks


def _surplus(trial: Tensor, residuals: Tensor, trial_level: float = 0.05, fitted_already: int = 6) -> float:
    """How much more of any residual the trial's terms explain than noise could."""
    gram = trial.T @ trial
    gram.diagonal().add_(1)
    moments = trial.T @ residuals
    explained = float((moments * torch.linalg.solve(gram, moments)).sum(0).max())
    # The first regression has taken about ``fitted_already`` of a trial's degrees of freedom out of the residuals.
    return explained - chdtri(max(1, trial.shape[1] - fitted_already), trial_level)


def _surface(first: Tensor, second: Tensor, surface_spline: int = 9) -> list[Tensor]:
    """A smooth block and a rough one."""
    left = spline(first, surface_spline)
    right = spline(second, surface_spline)
    left_order, right_order = (torch.arange(1, part.shape[1] + 1, device=part.device) for part in (left, right))
    roughness = (left_order[:, None].square() + right_order.square()).flatten()
    terms = products(left, right) * 4 / roughness
    is_smooth = roughness <= _TRIAL_SPLINE**2
    return [terms[:, is_smooth], terms[:, ~is_smooth]]
