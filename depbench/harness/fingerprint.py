"""A hash of the code that a cell runs, so that records made by other code are recognised.

That code is found by following imports in the source. No module is run to find it, apart from packages.
"""

import ast
import hashlib
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path

from depbench.core.errors import InputError
from depbench.harness.canonical import canonical

_PACKAGE = "depbench"

# In depbench, a table of this name maps names to import paths. A cell names the one entry that it loads, so the table
# itself is left out, and a new entry makes no record stale.
_TABLE_OF_NAMES = "REGISTRY"

# A module's neighbours in one of these folders are libraries, and not its author's own code.
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")


@dataclass(frozen=True)
class _Module:
    name: str
    path: Path

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"

    @property
    def relative_path(self) -> Path:
        """Below the entry of ``sys.path`` that holds it."""
        stem = Path(*self.name.split("."))
        return stem / "__init__.py" if self.is_package else stem.with_suffix(".py")

    @property
    def root(self) -> Path:
        """That entry of ``sys.path``."""
        return self.path.parents[len(self.relative_path.parts) - 1]


@cache
def fingerprint(paths: tuple[str, ...]) -> str:
    """Twelve hex digits that cover these ``module:name`` paths and the source of every module that they reach.

    Comments, docstrings, formatting, installed libraries and the version of Python do not count. The answer is kept,
    so that an edit cannot change it in the middle of a run. ``fingerprint.cache_clear()`` has the files read again.
    """
    sources = {module.name: _analyse(module)[0] for module in _reached(paths)}
    covered = json.dumps([sorted(paths), sources], sort_keys=True)
    return hashlib.sha256(covered.encode()).hexdigest()[:12]


def covered_files(paths: Iterable[str]) -> dict[str, Path]:
    """The file of each module that the fingerprint of these paths covers."""
    return {module.name: module.path for module in _reached(paths)}


def own_sources(paths: Iterable[str]) -> dict[str, bytes]:
    """The covered files outside depbench, by their path below ``sys.path``."""
    own = [module for module in _reached(paths) if not _is_ours(module.name)]
    return {module.relative_path.as_posix(): module.path.read_bytes() for module in own}


def _reached(paths: Iterable[str]) -> list[_Module]:
    """The modules of these paths, and all that they import from depbench or from beside themselves."""
    found: dict[str, _Module | None] = {_PACKAGE: None}  # depbench's own __init__ only lists the public names.
    waiting = [path.partition(":")[0] for path in paths]
    while waiting:
        name = waiting.pop()
        if name in found:
            continue
        module = found[name] = _find(name)
        if module is not None:
            waiting += [other for other in _analyse(module)[1] if _belongs_with(other, module)]
        if "." in name and not _is_ours(name):
            waiting.append(name.rpartition(".")[0])  # Importing a module runs its package too.
    return [module for module in found.values() if module is not None]


def _is_ours(name: str) -> bool:
    return name.partition(".")[0] == _PACKAGE


def _belongs_with(name: str, importer: _Module) -> bool:
    """Whether an imported name is depbench's, or by the importer's own author."""
    top = name.partition(".")[0]
    if top in (_PACKAGE, importer.name.partition(".")[0]):
        return True
    if _is_ours(importer.name) or top in sys.stdlib_module_names or importer.root.name in _LIBRARY_FOLDERS:
        return False
    spec = _spec(top)
    if spec is None:
        return False
    places = spec.submodule_search_locations or [spec.origin or ""]
    return any(Path(place).parent == importer.root for place in places)


def _find(name: str) -> _Module | None:
    """None for a name that has no Python source, such as a class that is imported from a module."""
    spec = _spec(name)
    if spec is None or spec.origin is None or not spec.origin.endswith(".py"):
        return None
    return _Module(name, Path(spec.origin))


def _spec(name: str) -> ModuleSpec | None:
    parent = name.rpartition(".")[0]
    if parent:
        # find_spec imports the parent, which must not happen to a plain module: it may take seconds, or raise.
        parent_spec = _spec(parent)
        if parent_spec is None or parent_spec.submodule_search_locations is None:
            return None
    try:
        return find_spec(name)
    except (ImportError, ValueError):
        return None


def _analyse(module: _Module) -> tuple[str, tuple[str, ...]]:
    """A digest of the module's meaning, and the names that it may import."""
    return _analyse_source(module, module.path.read_bytes())


@cache
def _analyse_source(module: _Module, source: bytes) -> tuple[str, tuple[str, ...]]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{module.path} is not valid Python: {error}.") from error
    tree.body = [statement for statement in tree.body if _counts(statement, module)]
    digest = hashlib.sha256(canonical(tree).encode()).hexdigest()
    return digest, tuple(_imported_names(tree, module))


def _counts(statement: ast.stmt, module: _Module) -> bool:
    """False for imports that only a type checker follows, and for a table of names."""
    match statement:
        case ast.If(test=ast.Name("TYPE_CHECKING"), orelse=[]):
            return False
        case ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]):
            return not (name == _TABLE_OF_NAMES and _is_ours(module.name))
    return True


def _imported_names(tree: ast.Module, module: _Module) -> Iterator[str]:
    package = module.name if module.is_package else module.name.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                source = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:  # A relative import outside a package. It cannot run, so a fallback must.
                continue
            yield source
            yield from (f"{source}.{alias.name}" for alias in node.names)
