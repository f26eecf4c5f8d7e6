"""Finds the packages, and notes the commit that a wheel is built from. All other metadata is in pyproject.toml.

Four top-level folders install inside `depbench`. The symlinks to them in depbench/ serve static tools only, and a
Windows checkout has none.
"""

import runpy
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

FOLDERS = {
    "depbench": "depbench",
    "depbench.estimators": "estimators",
    "depbench.downstream": "downstream",
    "depbench.reports": "reports",
    "depbench.results": "results",
}


class BuildWithCommit(build_py):
    """An installed copy has no git history, and its records must still name their commit."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        commits = runpy.run_path("depbench/harness/commits.py")
        stamp = Path(self.build_lib, "depbench", commits["STAMP"])
        stamp.write_text(commits["commit_of"](Path.cwd()) or "")


packages = set(FOLDERS)
for package, folder in FOLDERS.items():
    packages.update(f"{package}.{name}" for name in find_packages(folder))

setup(packages=sorted(packages), package_dir=FOLDERS, cmdclass={"build_py": BuildWithCommit})
