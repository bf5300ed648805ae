"""Random ids for calls, events and deliveries."""

import os

_AT_ONCE = 128
_VARIANTS = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))

_unused: list[str] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unused.clear)  # A forked worker would otherwise repeat its parent's ids.


def new_id() -> str:
    """Like `str(uuid.uuid4())`, but with one system call for many ids. It may be called from any thread."""
    while True:
        try:
            return _unused.pop()
        except IndexError:
            digits = os.urandom(16 * _AT_ONCE).hex()
            _unused.extend([_as_uuid4(digits[start : start + 32]) for start in range(0, len(digits), 32)])


def _as_uuid4(digits: str) -> str:
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{_VARIANTS[digits[16]]}{digits[17:20]}-{digits[20:]}"
