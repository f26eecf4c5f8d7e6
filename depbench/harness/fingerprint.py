"""A hash of the code behind a cell, so that records made by other code are recognised."""

import ast
import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def fingerprint(modules: tuple[str, ...]) -> str:
    """Covers these modules and all that they import from depbench or from beside themselves.

    Comments, docstrings and formatting do not count, and neither do installed libraries.
    """
    texts = {name: _read(name, path)[0] for name, path in _reached(modules).items()}
    return hashlib.sha256(repr(sorted(texts.items())).encode()).hexdigest()[:12]


def own_sources(modules: Iterable[str]) -> dict[str, bytes]:
    """The files outside depbench that these modules need, by their path below ``sys.path``."""
    own = [name for name in modules if name.partition(".")[0] != "depbench"]
    files = {}
    for name, path in _reached(own, with_packages=True).items():
        if name.partition(".")[0] != "depbench":
            files[name.replace(".", "/") + ("/__init__.py" if path.name == "__init__.py" else ".py")] = (
                path.read_bytes()
            )
    return files


def _reached(modules: Iterable[str], with_packages: bool = False) -> dict[str, Path]:
    seen: dict[str, Path] = {}
    waiting = list(modules)
    while waiting:
        if (name := waiting.pop()) not in seen and (path := _source(name)) is not None:
            seen[name] = path
            waiting += [other for other in _read(name, path)[1] if _is_own(other, name, path)]
            if with_packages and "." in name:
                waiting.append(name.rpartition(".")[0])
    return seen


def _source(name: str) -> Path | None:
    try:
        spec = find_spec(name)
    except (ImportError, ValueError, AttributeError):
        return None
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _is_own(other: str, importer: str, path: Path) -> bool:
    top = other.partition(".")[0]
    return top in ("depbench", importer.partition(".")[0]) or (path.parent / f"{top}.py").exists()


@cache
def _read(name: str, path: Path) -> tuple[str, list[str]]:
    """The module's normalised source, and the names of what it may import."""
    tree, imported = ast.parse(path.read_bytes()), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
        elif isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parts = [*name.split("."), *([""] if path.name == "__init__.py" else [])]
            base = ".".join([*(parts[: -node.level] if node.level else []), *filter(None, [node.module])])
            imported += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return ast.unparse(tree), imported
