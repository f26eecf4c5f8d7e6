"""What a record says of where it was made. It holds no path, user or host name."""

import os
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from depbench.core.devices import is_cpu
from depbench.harness.timing import cpu_clock

# Names the commit where git cannot, as in a copy of the files that has no .git.
COMMIT_VARIABLE = "DEPBENCH_COMMIT"

_PACKAGES = ("depbench", "torch", "numpy", "scipy", "pandas", "scikit-learn", "joblib", "fairlearn", "numba")
_CODE_FOLDERS = ("depbench", "estimators", "downstream")


def provenance(device: str) -> dict[str, Any]:
    commit = os.environ.get(COMMIT_VARIABLE) or commit_of(Path(__file__).resolve().parents[2])
    found = {"versions": _versions(device), "commit": commit, "hardware": hardware(device), "threads": 1}
    return found | settings(device)


def settings(device: str) -> dict[str, Any]:
    """The clock and the float32 precision of this process, so ask in the one that runs the cell.

    Estimates and penalties turn TF32 off for themselves. These settings govern the rest: networks, and backward passes.
    """
    if is_cpu(device):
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


def _versions(device: str) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    if not is_cpu(device):
        versions["cuda"] = str(torch.version.cuda)
    return versions


@cache
def hardware(device: str) -> dict[str, Any]:
    found = {"cpu": _cpu_name(), "cores": os.cpu_count(), "system": f"{platform.system()} {platform.machine()}"}
    if is_cpu(device):
        return found
    return found | {"gpu": torch.cuda.get_device_name(device)}


def _cpu_name() -> str:
    """``platform.processor`` names the model on Windows alone: elsewhere it gives the architecture, or nothing."""
    with suppress(OSError, subprocess.CalledProcessError):
        if platform.system() == "Darwin":
            return _output_of("sysctl", "-n", "machdep.cpu.brand_string")
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or "unknown"


def commit_of(root: Path) -> str | None:
    """The commit of the checkout at ``root``, marked if the code differs from it. None if it is no checkout."""
    if not (root / ".git").exists():
        return None
    git = ("git", "-C", str(root))
    try:
        commit = _output_of(*git, "rev-parse", "--short=12", "HEAD")
        changes = _output_of(*git, "status", "--porcelain", "--", *_CODE_FOLDERS)
    except (OSError, subprocess.CalledProcessError):
        return None
    return f"{commit}+changes" if changes else commit


def _output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
