"""What `importlib.metadata` reports of JAX under the alias, whether it is installed or not."""

import os
from importlib.metadata import Distribution
from pathlib import Path

from sunsu.compat.version import __version__


class Release(Distribution):
    """The release of `jax` or `jaxlib` that Sunsu stands in for. It has no files."""

    def __init__(self, project: str) -> None:
        self.project = project

    def read_text(self, filename: str) -> str | None:
        if filename != "METADATA":
            return None
        return f"Metadata-Version: 2.1\nName: {self.project}\nVersion: {__version__}\n"

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parents[2] / path
