"""The manual as a site. ``make docs`` builds it from the root, so that the pages' links work in the repository too.

The pages are plain Markdown. What only a site can use is added here: the sidebar, the commands' options and the
leaderboard. It loads nothing from the network.
"""

import re
import shutil
from pathlib import Path

import typer
from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

import depbench
from depbench.cli.main import app as command_line

ROOT = Path(__file__).parents[1]
LEADERBOARD = "results/leaderboard.html"

project = html_title = "depbench"
release = depbench.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["docs/**.md", "CHANGELOG.md", "results/*/README.md", "results/*/summary.md", "scripts/*/README.md"]

myst_enable_extensions = ["attrs_inline", "dollarmath"]
myst_heading_anchors = 3
myst_fence_as_directive = ["math"]

autodoc_default_options = {"members": True, "inherited-members": "BaseException, tuple"}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True

html_theme = "furo"
html_math_renderer = "mathml"
html_show_copyright = html_copy_source = False
templates_path = ["site"]
html_static_path = ["site/style.css"]
html_css_files = ["style.css"]
html_additional_pages = {"index": "redirect.html"}


def _toctree(caption: str, pages: list[str]) -> str:
    return "\n".join(["\n```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *pages, "```\n"])


def _with_sidebar(index: str) -> str:
    """Each list of links on the front page is also a section of the sidebar."""
    for section in index.split("\n## ")[1:]:
        index += _toctree(section.partition("\n")[0], re.findall(r"\]\((.+?)\.md\)", section))
    return index + _toctree("Protocols", ["/results/*/README", "/scripts/*/README"])


def _with_options(page: str) -> str:
    """Each command's own help goes at the end of its section."""
    for name, command in typer.main.get_command(command_line).commands.items():
        text = command.get_help(typer.Context(command, info_name=f"depbench {name}", terminal_width=80))
        end = page.index("\n## ", page.index(f"## {name}\n"))
        page = f"{page[:end]}\n```text\n{text}\n```\n{page[end:]}"
    return page


def _complete(app: Sphinx, name: str, source: list[str]) -> None:
    page = source[0].replace(f"{LEADERBOARD})", f"{LEADERBOARD}){{.external}}")  # A page to open, not to download.
    if name == root_doc:
        page = _with_sidebar(page)
    elif name.endswith("/commands"):
        page = _with_options(page)
    elif name.endswith("/summary"):
        page = f"---\norphan: true\n---\n{page}"
    source[0] = page


def _is_foreign(app: Sphinx, what: str, name: str, member: object, *_: object) -> bool | None:
    """Leaves out the methods that a class has from torch or scikit-learn."""
    home = getattr(member, "__module__", None) or "depbench"
    return None if home.startswith("depbench") else True


def _write_formula(writer: HTML5Translator, formula: nodes.Element) -> None:
    display = "block" if isinstance(formula, nodes.math_block) else "inline"
    writer.body.append(convert(formula.astext(), display=display))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.connect("source-read", _complete)
    app.connect("autodoc-skip-member", _is_foreign)
    app.connect("build-finished", lambda app, _: shutil.copy(ROOT / LEADERBOARD, app.outdir / LEADERBOARD))
    app.add_html_math_renderer("mathml", (_write_formula, None), (_write_formula, None))
