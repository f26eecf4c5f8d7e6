"""The cells of ``dsf``.

Every method gets as many settings as every other. The cpu preset tries each on one seed, and a second stage gives more
seeds to the one with the best validation score.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

from depbench.core.options import check_choice
from depbench.downstream.data.catalog import check_files
from depbench.downstream.data.collections import COLLECTIONS, find
from depbench.downstream.data.own_images import load_own
from depbench.downstream.dsf.trainer import Budget
from depbench.estimators import registry
from depbench.estimators.penalty import Penalty
from depbench.harness.cells import NO_PENALTY, Cell, Plan, Sequel, best_setting
from depbench.suites.selection import Request

Params = dict[str, Any]

_OWN_IMAGES = "images"

# The cpu preset tries each setting on one seed, and then repeats the best up to this many.
_CHOSEN_SEEDS = 5
_SEEDS = {"smoke": 1, "cpu": 1, "paper": 5}

# The published networks take days a cell on one core.
_TIMEOUTS = {"smoke": 3600.0, "cpu": 3600.0, "paper": 14 * 24 * 3600.0}
_LIGHT = Budget("light", steps=400, batch=64, rate=0.01, weight_decay=0.05, probe_steps=500)
_ON_LARGE = replace(_LIGHT, steps=1800, batch=256, widths=(32, 32), probe_steps=1000)
_ON_MNIST = Budget(
    "light-bfloat16", 300, 512, 5e-3, 0.05, probe_steps=500, shared_steps=1000, tail_cut=0.1, audit_rows=5000
)


@dataclass(frozen=True)
class _Task:
    """How one data set is trained.

    Attributes:
        cpu_budget: That of the cpu preset. The other presets keep its widths.
        published_style: The paper's networks for it. A stand-in gets those of what it stands for.
        download: The published files that it is made from, if any.
    """

    cpu_budget: Budget = _LIGHT
    published_style: str = "paper"
    download: str | None = None

    def budget(self, preset: str) -> Budget:
        widths = self.cpu_budget.widths
        if preset == "paper":
            return Budget(self.published_style, 100_000, 100, 1e-4, 1e-4, widths, probe_steps=5000)
        if preset == "smoke":
            return replace(_LIGHT, steps=30, widths=widths, probe_steps=50)
        return self.cpu_budget


_TASKS = {
    "mnist-rot": _Task(_ON_MNIST, download="mnist"),
    "yaleb": _Task(published_style="paper-multipie"),
    "coil20": _Task(published_style="paper-chairs"),
    "chairs": _Task(_ON_LARGE, "paper-chairs"),
    "multipie-light": _Task(_ON_LARGE, "paper-multipie"),
    "multipie-pose": _Task(_ON_LARGE, "paper-multipie"),
    "digits-rot": _Task(),
    _OWN_IMAGES: _Task(),
}
TASKS = [name for name in _TASKS if name != _OWN_IMAGES]
# Chairs and Multi-PIE run only when they are named, since the meaning of their file names is unconfirmed.
_REAL_TASKS = ("mnist-rot", "yaleb", "coil20")
_DEFAULT_TASKS = {"smoke": ("digits-rot",), "cpu": _REAL_TASKS, "paper": _REAL_TASKS}


class _Source(NamedTuple):
    """One copy of a data set: what its records say of it, and where its files are, which they do not say."""

    params: Params
    files: Mapping[str, str]


# A method's first weight λ and, if it has one, its second weight γ.
Weights = tuple[float, ...]


@dataclass(frozen=True)
class _Method:
    """What is tried of one method.

    Attributes:
        weights: Those of the cpu preset. The smoke preset takes the first.
        paper_weights: Those of the paper preset.
        settings: The model's other arguments, or its penalty's options.
        paper_settings: Those of the paper preset, if they differ.
        penalty: For DSF with a penalty between its embeddings, that penalty's name.
        cold_weights: Those of the cpu preset for a network with no warm start, if they differ.
    """

    weights: Sequence[Weights]
    paper_weights: Sequence[Weights]
    settings: Params = field(default_factory=dict)
    paper_settings: Params | None = None
    penalty: str | None = None
    cold_weights: Sequence[Weights] = ()


_DECADES = (1e-4, 1e-3, 1e-2, 1e-1)
_PAIRS = list(product(_DECADES, repeat=2))
_SIXTEEN = [(float(f"{10 ** (power / 5 - 2):.2g}"),) for power in range(16)]  # From 0.01 to 10.
_RATE_WEIGHTS = (0.1, 0.03, 0.01)
# Every penalty between the two embeddings gets this search. Their scales differ, so γ goes beyond the paper's grid.
_WITH_PENALTY = _Method([(0.1, 0.1), (0.03, 0.1), (0.03, 10)], list(product(_DECADES, (0.01, 0.1, 1, 10))))
_STRENGTHENED = {"strengthened": True, "adversary_steps": 4}
_CAI = _Method([(1,), (0.5,), (2,)], _SIXTEEN, _STRENGTHENED, {"adversary_steps": 1})
_UAI = _Method([(1.5,), (0.75,), (3,)], _SIXTEEN, _STRENGTHENED, {"adversary_steps": 10, "fresh_batches": True})
_METHODS = {
    NO_PENALTY: _Method([()], [()]),
    "label": _Method([()], [()]),
    "dsf-e": _Method(list(product(_RATE_WEIGHTS)), list(product(_DECADES))),
    "dsf-c": _Method(list(product(_RATE_WEIGHTS, [1e-3])), _PAIRS),
    "dsf-h": replace(_WITH_PENALTY, penalty="hsic", settings={"unbiased": False}),  # DSF's Eq. 14.
    "dsf-chi2": replace(_WITH_PENALTY, penalty="chi2-mc"),
    "vfae": _Method([(10,), (1,), (30,)], _SIXTEEN),
    # A strong adversary can keep a fresh network from ever learning y, so with no warm start the search goes lower.
    "cai": replace(_CAI, cold_weights=[(0.5,), (0.125,), (2,)]),
    "cvib": _Method([(0.01, 1e-4), (1e-3, 1e-4), (3e-3, 1e-4)], _PAIRS),
    "uai": replace(_UAI, cold_weights=[(0.75,), (0.2,), (3,)]),
    "auto": _Method([(1,), (0.25,), (0.5,)], _SIXTEEN, {"erase": "auto"}),
}
METHODS = list(_METHODS)


def dsf_plan(request: Request) -> Plan:
    request.check([*METHODS, *registry.PENALTIES], (Penalty,))
    sources = _sources(request)
    cells = []
    for task, (name, method) in product(sources, _methods(request.estimators or METHODS).items()):
        for cell in _cells(request, task, sources[task], name, method):
            cells += cell.repeated(_SEEDS[request.preset])

    def check_data() -> None:
        for task in sources:
            _check_data(task)

    sequel = _repeats(cells, request.seeds or _CHOSEN_SEEDS) if request.preset == "cpu" else None
    return Plan(request.suite, request.preset, cells, _TIMEOUTS[request.preset], check=check_data, sequel=sequel)


def quick_cells(request: Request) -> list[Cell]:
    """The plain network beside DSF-H, or beside the methods that were named, at one setting each."""
    named = [name for name in request.estimators if name in METHODS]
    if request.estimators and not named:
        return []
    if request.preset == "paper":
        request = replace(request, preset="cpu")
    methods = _methods(named or ["dsf-h"])
    return [next(_cells(request, "digits-rot", _Source({}, {}), name, method)) for name, method in methods.items()]


def _methods(names: Sequence[str]) -> dict[str, _Method]:
    """The methods that these names ask for. A penalty's name stands for DSF with it. The plain network always runs."""
    by_penalty = {method.penalty: name for name, method in _METHODS.items()}
    methods = {}
    for name in [NO_PENALTY, *names]:
        listed = by_penalty.get(name, name)
        if listed in _METHODS:
            methods[listed] = _METHODS[listed]
        else:
            methods[f"dsf-{name}"] = replace(_WITH_PENALTY, penalty=name)
    return methods


def _cells(request: Request, task: str, source: _Source, name: str, method: _Method) -> Iterator[Cell]:
    """The first seed of each of the method's settings."""
    runner = "depbench.suites.dsf.runners:train_and_score"
    budget = _TASKS[task].budget(request.preset)
    grids = {"smoke": method.weights[:1], "cpu": method.weights, "paper": method.paper_weights}
    if method.cold_weights and not budget.shared_steps:
        grids["cpu"] = method.cold_weights
    shared: Params = {"settings": method.settings}
    if request.preset == "paper" and method.paper_settings is not None:
        shared["settings"] = method.paper_settings
    code: tuple[str, ...] = ()
    if "erase" in method.settings:
        code = registry.modules(method.settings["erase"], "penalty")
    if method.penalty is not None:
        shared["penalty"] = method.penalty
        code = registry.modules(method.penalty, "penalty")
    shared |= {"budget": asdict(budget), **source.params}
    for weights in grids[request.preset]:
        named_weights = dict(zip(("lambda", "gamma"), map(float, weights), strict=False))
        params = named_weights | shared
        yield Cell(request.suite, task, name, params, 0, runner, request.device, code, kind="dsf", files=source.files)


def _sources(request: Request) -> dict[str, _Source]:
    """The tasks to run, each with its copy of the data."""
    own: dict[str, _Source] = {}
    for name in request.tasks:
        check_choice("task", name, list(_TASKS) if request.images else TASKS)
    if request.images:
        folder = request.images.absolute()
        table = (request.labels or folder / "labels.csv").absolute()
        params = {"images": folder.name, "labels": table.name, "copy": load_own(folder, table).checksum}
        own[_OWN_IMAGES] = _Source(params, {"images": str(folder), "labels": str(table)})
    sources = {}
    for name in request.tasks or own or _DEFAULT_TASKS[request.preset]:
        sources[name] = _Source({"copy": COLLECTIONS[name].signature()} if name in COLLECTIONS else {}, {})
    return sources | own


def _check_data(task: str) -> None:
    download = _TASKS[task].download
    if download is not None:
        check_files(download)
    if task in COLLECTIONS:
        find(task)


def _repeats(cells: Sequence[Cell], seeds: int) -> Sequel:
    """More seeds for each method's setting with the best validation merit."""
    by_key = {cell.key: cell for cell in cells}

    def choose(records: Sequence[Mapping[str, Any]]) -> list[Cell]:
        trials = defaultdict(list)
        for record in records:  # These are all of the first seed, so a key stands for a setting.
            trial = (record["key"], 0, float(record["metrics"]["validation_merit"]))
            trials[record["task"], record["method"]].append(trial)
        repeats = []
        for pair in sorted(trials):
            repeats += by_key[best_setting(trials[pair])].repeated(seeds)[1:]
        return repeats

    pairs = {(cell.task, cell.method) for cell in cells}
    return Sequel(len(pairs) * (seeds - 1), choose)
