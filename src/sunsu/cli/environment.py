"""What to put in a bug report."""

import importlib.metadata
import os
import platform
import sys

import sunsu
from sunsu.engine.base.placement.devices import device_count, process_count


def print_environment_info(return_string: bool = False) -> str | None:
    """Print, or return, the versions, the machine and the variables that configure Sunsu."""
    lines = [f"sunsu: {sunsu.__version__}"]
    lines += [f"{name}: {importlib.metadata.version(name)}" for name in ("numpy", "llvmlite")]
    lines += [f"python: {sys.version}", f"platform: {platform.platform()}"]
    lines += [f"devices: {device_count()} (cpu)", f"process_count: {process_count()}"]
    chosen = sorted(name for name in os.environ if name.startswith(("SUNSU_", "JAX_", "XLA_")))
    text = "\n".join(lines + [f"{name}={os.environ[name]}" for name in chosen])
    if return_string:
        return text
    print(text)
    return None
