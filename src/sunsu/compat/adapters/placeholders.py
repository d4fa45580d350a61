"""Names that exist only so that a library can be imported."""

from typing import Any, NoReturn


def unavailable(name: str, why: str) -> Any:
    """A class that can be subclassed, tested for and used as a key, but never called."""

    def refuse(cls: type, *args: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(f"{name} is not available in Sunsu: {why}.")

    module, _, short = name.rpartition(".")
    return type(short, (), {"__new__": refuse, "__module__": module, "__slots__": ()})
