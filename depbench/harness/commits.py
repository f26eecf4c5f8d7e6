"""The commit that this copy of depbench is of. setup.py runs this module, so it imports only the standard library."""

import os
import subprocess
from pathlib import Path

# Names the commit where nothing else can, as in a copy of the files that has no .git.
COMMIT_VARIABLE = "DEPBENCH_COMMIT"
# The file in an installed package that holds the commit it was built from.
STAMP = "commit.txt"

_CODE_FOLDERS = ("depbench", "estimators", "downstream")


def current_commit() -> str | None:
    """By the environment, or else the installed package's stamp, or else the checkout. None if none of them tells."""
    package = Path(__file__).resolve().parents[1]
    if os.environ.get(COMMIT_VARIABLE):
        return os.environ[COMMIT_VARIABLE]
    if (package / STAMP).exists():
        return (package / STAMP).read_text() or None
    return commit_of(package.parent)


def commit_of(root: Path) -> str | None:
    """The commit of the checkout at ``root``, marked if the code differs from it. None if it is no checkout."""
    if not (root / ".git").exists():
        return None
    git = ("git", "-C", str(root))
    try:
        commit = output_of(*git, "rev-parse", "--short=12", "HEAD")
        changes = output_of(*git, "status", "--porcelain", "--", *_CODE_FOLDERS)
    except (OSError, subprocess.CalledProcessError):
        return None
    return f"{commit}+changes" if changes else commit


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
