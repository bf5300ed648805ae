"""Makes the start of a server quick, because its client waits for the first listing.

Both functions change the whole process for a while, so only our own commands may use them, and `attach` may not.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pause garbage collection during a command's imports and set-up, whose objects nearly all live for ever."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_sdk() -> None:
    """Import the SDK so that pydantic builds each of its validators on first use. A server uses few of the hundreds.

    pydantic's `defer_build` does that. The SDK does not set it, so it is the default for as long as the import takes.
    It saves 10 MB of memory, and 5% or more of the time to the first listing.
    """
    # RootModel is imported now, because it would otherwise inherit the default and pass it on to a plugin's models.
    from pydantic import BaseModel, ConfigDict, RootModel, TypeAdapter  # noqa: F401

    with (
        _replaced(BaseModel, "model_config", ConfigDict(defer_build=True)),
        _replaced(TypeAdapter, "_defer_build", True),
    ):
        import mcp.server  # noqa: F401


@contextmanager
def _replaced(owner: type, name: str, value: object) -> Iterator[None]:
    """Replace an attribute temporarily. If a later pydantic lacks the attribute, the start is only slower."""
    usual = getattr(owner, name, None)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, usual)
