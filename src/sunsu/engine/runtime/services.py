"""What a layer above the runtime offers to the code that it generates."""

from collections.abc import Callable
from typing import Protocol


class Service(Protocol):
    def address(self, name: str, /) -> int:
        """The address that generated code knows as "<service>:<name>"."""

    def serve(self, request: int, pointer: int, /) -> None:
        """Answer a request of the service's own native code."""


# By name. A service is loaded when code that uses it is first linked.
loaders: dict[str, Callable[[], Service]] = {}
