"""What a record says of where it was made: the libraries, the commit and the machine.

It holds no path, user or host name. A Dask scheduler imports this module, so torch is imported only when it is used.
"""

import hashlib
import os
import platform
import socket
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from depbench.harness.commits import current_commit, output_of
from depbench.harness.fingerprint import packages_used

# Names the machine where its host name changes from run to run, as a container's does.
MACHINE_VARIABLE = "DEPBENCH_MACHINE"

# Any cell's numbers may depend on these distributions.
_NUMERICAL = ("torch", "numpy", "scipy", "pandas", "scikit-learn", "numba")
# These packages hold baselines, and count only for the cells that use them.
_BASELINES = (
    "fairlearn",
    "hyppo",
    "dcor",
    "maxcorr",
    "causallearn",
    "concept_erasure",
    "pgmpy",
    "tigramite",
    "transformers",
)


def provenance(device: str, libraries: Iterable[str] = _NUMERICAL) -> dict[str, Any]:
    """The fields of a record that describe this machine, with the versions of these distributions."""
    import torch

    used = {"python": platform.python_version(), **versions(["depbench", "joblib", *libraries])}
    if torch.device(device).type == "cuda":
        used["cuda"] = str(torch.version.cuda)
    return {"versions": used, "commit": current_commit(), "hardware": hardware(device), "threads": 1} | settings(device)


def libraries_of(paths: Iterable[str]) -> tuple[str, ...]:
    """The distributions whose upgrade makes a record stale, for a cell that loads these ``module:name`` paths."""
    names = set(_NUMERICAL)
    for package in packages_used(paths, _BASELINES):
        names.update(_distributions().get(package, ()))
    return tuple(sorted(names))


@cache
def _distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """Of those of the distributions that are installed."""
    found = {}
    for name in libraries:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def settings(device: str) -> dict[str, Any]:
    """The clock and the float32 precision of this process, so ask in the one that runs the cell.

    Estimates and penalties turn TF32 off for themselves. These settings govern the rest: networks, and backward passes.
    """
    import torch

    from depbench.harness.timing import cpu_clock

    if torch.device(device).type == "cpu":
        clock = cpu_clock().__name__
        products = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
        convolutions = torch.backends.mkldnn.conv.fp32_precision  # type: ignore[attr-defined]
    else:
        clock = "cuda_events"
        products = torch.backends.cuda.matmul.fp32_precision
        convolutions = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
    # In the words of torch.set_float32_matmul_precision, whose own getter raises once the newer switches were used.
    level = {"tf32": "high", "bf16": "medium"}.get(products, "highest")
    precision = {"matmul": level, "matmul_tf32": products == "tf32", "convolution_tf32": convolutions == "tf32"}
    return {"clock": clock, "precision": precision}


def hardware(device: str) -> dict[str, Any]:
    """The machine's make, and an ``id`` that tells it from another of that make."""
    import torch

    system = f"{platform.system()} {platform.machine()}"
    found = {"cpu": _cpu_name(), "cores": os.cpu_count(), "system": system, "id": machine_name()}
    if torch.device(device).type == "cuda":
        found["gpu"] = torch.cuda.get_device_name(device)
    return found


def machine_name() -> str:
    """``DEPBENCH_MACHINE``, or else six hex digits of a hash of the host's name and its installation's id."""
    if os.environ.get(MACHINE_VARIABLE):
        return os.environ[MACHINE_VARIABLE]
    identity = socket.gethostname().encode()
    with suppress(OSError):
        identity += Path("/etc/machine-id").read_bytes()
    return hashlib.sha256(identity).hexdigest()[:6]


def _cpu_name() -> str:
    """``platform.processor`` names the model on Windows alone: elsewhere it gives the architecture, or nothing."""
    with suppress(OSError, subprocess.CalledProcessError):
        if platform.system() == "Darwin":
            return output_of("sysctl", "-n", "machdep.cpu.brand_string")
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or "unknown"
