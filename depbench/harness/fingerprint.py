"""A hash of the code that a cell runs, so that records made by other code are recognised.

That code is found by following imports in the source, from the cell's runner and its method. Each module counts by its
syntax tree, so comments, docstrings and formatting do not. No module of a user's is run to find it, apart from
packages.

Built-in code never looks a method up by name without its cell saying so, and so a built-in cell covers only its own
method. A user's module may call ``depbench.estimate("ksg", ...)`` with any name, so it covers every built-in that it
could reach that way.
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
from typing import NamedTuple

from depbench.core.errors import InputError

_PACKAGE = "depbench"
_ROOT = sys.modules[_PACKAGE]  # It lists the public names, and imports each on first use.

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


class _Source(NamedTuple):
    """What a module's source says.

    Attributes:
        imports: The dotted names that it imports, and those that it takes from ``depbench`` as attributes.
        strings: Its string constants, among which is any module that it imports by ``import_module``.
    """

    digest: str
    imports: tuple[str, ...]
    strings: frozenset[str]


@cache
def fingerprint(paths: tuple[str, ...]) -> str:
    """Twelve hex digits that cover these ``module:name`` paths and the source of every module that they reach.

    Comments, docstrings, formatting, installed libraries and the version of Python do not count. The answer is kept,
    so that an edit cannot change it in the middle of a run. ``fingerprint.cache_clear()`` has the files read again.
    """
    sources = {module.name: _analyse(module).digest for module in _reached(paths)}
    covered = json.dumps([sorted(paths), sources], sort_keys=True)
    return hashlib.sha256(covered.encode()).hexdigest()[:12]


def covered_files(paths: Iterable[str]) -> dict[str, Path]:
    """The file of each module that the fingerprint of these paths covers."""
    return {module.name: module.path for module in _reached(paths)}


def own_sources(paths: Iterable[str]) -> dict[str, bytes]:
    """The covered files outside depbench, by their path below ``sys.path``."""
    own = [module for module in _reached(paths) if not _is_ours(module.name)]
    return {module.relative_path.as_posix(): module.path.read_bytes() for module in own}


def packages_used(paths: Iterable[str], optional: Iterable[str]) -> set[str]:
    """The top-level packages that the user's modules import, and those ``optional`` ones that any module names."""
    used: set[str] = set()
    named: set[str] = set()
    for module in _reached(paths):
        source = _analyse(module)
        named.update(_top(name) for name in (*source.imports, *source.strings))
        if not _is_ours(module.name):
            used.update(_top(name) for name in source.imports)
    return (used | named.intersection(optional)) - sys.stdlib_module_names - {_PACKAGE}


def own_packages(paths: Iterable[str]) -> set[str]:
    """The top-level modules of those ``module:name`` paths that are not depbench's."""
    return {_top(path.partition(":")[0]) for path in paths} - {_PACKAGE}


def _reached(paths: Iterable[str]) -> list[_Module]:
    """Every module that these ``module:name`` paths may run."""
    names = [path.partition(":")[0] for path in paths]
    from_user = _imported_from(name for name in names if not _is_ours(name))
    for module in from_user:
        if _is_ours(module.name) and module.path.name == "registry.py":
            names += _modules_beside(module)
    return _imported_from(names)


def _imported_from(names: Iterable[str]) -> list[_Module]:
    """These modules, and all that they import from depbench or from beside themselves."""
    found: dict[str, _Module | None] = {_PACKAGE: None}  # depbench's own __init__ only lists the public names.
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in found:
            continue
        module = found[name] = _find(name)
        if module is not None:
            waiting += [_home(other) for other in _analyse(module).imports if _belongs_with(other, module)]
        if "." in name and not _is_ours(name):
            waiting.append(name.rpartition(".")[0])  # Importing a module runs its package too.
    return [module for module in found.values() if module is not None]


def _modules_beside(registry: _Module) -> Iterator[str]:
    """Every module of the registry's package, since it may load any of them by name."""
    package = registry.name.rpartition(".")[0]
    for path in registry.path.parent.rglob("*.py"):
        parts = path.relative_to(registry.path.parent).with_suffix("").parts
        yield ".".join([package, *parts]).removesuffix(".__init__")


def _home(name: str) -> str:
    """The module that defines a public name such as ``depbench.estimate``. Any other name is returned as it is."""
    package, _, attribute = name.partition(".")
    if package == _PACKAGE and attribute in _ROOT.__all__:
        return getattr(_ROOT, attribute).__module__
    return name


def _top(name: str) -> str:
    return name.partition(".")[0]


def _is_ours(name: str) -> bool:
    return _top(name) == _PACKAGE


def _belongs_with(name: str, importer: _Module) -> bool:
    """Whether an imported name is depbench's, or by the importer's own author."""
    top = _top(name)
    if top in (_PACKAGE, _top(importer.name)):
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


def _analyse(module: _Module) -> _Source:
    return _analyse_source(module, module.path.read_bytes())


@cache
def _analyse_source(module: _Module, source: bytes) -> _Source:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{module.path} is not valid Python: {error}.") from error
    tree.body = [statement for statement in tree.body if _counts(statement, module)]
    digest = hashlib.sha256(canonical(tree).encode()).hexdigest()
    constants = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    strings = frozenset(value for value in constants if isinstance(value, str))
    return _Source(digest, (*_imported_names(tree, module), *_public_names(tree)), strings)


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


def _public_names(tree: ast.Module) -> Iterator[str]:
    """Those that the module uses without importing each: ``depbench.estimate``, under any alias, or after ``*``."""
    aliases = {_PACKAGE}
    for node in ast.walk(tree):
        match node:
            case ast.alias(name="depbench", asname=str(alias)):
                aliases.add(alias)
            case ast.ImportFrom(module="depbench", names=[ast.alias(name="*")]):
                yield from (f"{_PACKAGE}.{name}" for name in _ROOT.__all__)
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(name), attr=attribute) if name in aliases:
                yield f"{_PACKAGE}.{attribute}"


def canonical(node: object) -> str:
    """A syntax tree as text, without its docstrings. The tree holds no comments and no layout.

    ``ast.unparse``, ``ast.dump`` and ``tokenize`` all change between versions of Python, and this text does not.

    Example:
        >>> import ast
        >>> canonical(ast.parse("x  # A name.").body)
        "[Expr(value=Name(ctx=Load(),id='x'))]"
    """
    if isinstance(node, list):
        return f"[{','.join(canonical(item) for item in node if not _is_docstring(item))}]"
    if isinstance(node, ast.JoinedStr):
        return _f_string(node)
    if isinstance(node, ast.AST):
        return f"{type(node).__name__}({','.join(_fields(node))})"
    return ascii(node)  # What repr escapes depends on the version's Unicode tables.


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _fields(node: ast.AST) -> list[str]:
    """Empty fields are left out, since new versions add some: 3.12 gave every function ``type_params=[]``."""
    spelt = []
    for name in sorted(node._fields):
        value = getattr(node, name, None)
        if value is not None and value != [] and name != "kind":  # "kind" is the u of u"text".
            spelt.append(f"{name}={canonical(value)}")
    return spelt


def _f_string(node: ast.expr | None) -> str:
    """Versions differ in how they cut the literal text into pieces, so the pieces are run together."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_f_string(piece) for piece in node.values)
    if isinstance(node, ast.FormattedValue):
        return f"{{{canonical(node.value)}!{node.conversion}:{_f_string(node.format_spec)}}}"
    if isinstance(node, ast.Constant):
        return "".join(f"\\{ord(character)}" for character in str(node.value))
    return ""
