"""Python source as a text that depends on its meaning alone, and is the same under every version of Python.

``ast.unparse``, ``ast.dump`` and ``tokenize`` all change between versions, so the tree is spelt out here.
"""

import ast

# How a constant was spelt, as in u"text".
_SPELLING_FIELDS = ("kind",)


def canonical(node: object) -> str:
    """A syntax tree as text, without its docstrings. The tree holds no comments and no layout.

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
        if value is not None and value != [] and name not in _SPELLING_FIELDS:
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
