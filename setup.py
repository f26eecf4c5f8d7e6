"""Finds the packages. All other metadata is in pyproject.toml.

Three top-level folders install inside `depbench`. The symlinks to them in depbench/ serve static tools only, and a
Windows checkout has none.
"""

from setuptools import find_packages, setup

FOLDERS = {
    "depbench": "depbench",
    "depbench.estimators": "estimators",
    "depbench.downstream": "downstream",
    "depbench.reports": "reports",
}

packages = set(FOLDERS)
for package, folder in FOLDERS.items():
    packages.update(f"{package}.{name}" for name in find_packages(folder))

setup(packages=sorted(packages), package_dir=FOLDERS)
