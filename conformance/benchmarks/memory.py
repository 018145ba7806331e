"""Measures the memory of one case in a process that runs many. It needs Linux and glibc."""

import ctypes
import gc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def _libc(name: str, *arguments: int) -> None:
    with suppress(AttributeError):
        getattr(ctypes.CDLL(None), name)(*arguments)


def stop_hoarding() -> None:
    """Makes `malloc` hand freed blocks back, so that one case cannot hide in another's."""
    _libc("mallopt", _MMAP_THRESHOLD, 64 << 10)
    _libc("mallopt", _TRIM_THRESHOLD, 0)


def hoard() -> None:
    """For timing: the thresholds that glibc itself adopts once a large block has been freed."""
    _libc("mallopt", _MMAP_THRESHOLD, 32 << 20)
    _libc("mallopt", _TRIM_THRESHOLD, 64 << 20)


def _status() -> dict[str, int]:
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    fields = [line.split() for line in lines if line.endswith(" kB")]
    return {name.rstrip(":"): int(size) * 1024 for name, size, _ in fields}


def in_use() -> int:
    """The resident bytes, libraries aside, once all that can be freed has been."""
    gc.collect()
    _libc("malloc_trim", 0)
    return _status().get("RssAnon", 0)


def peak(call: Callable) -> int | None:
    """The most resident bytes during a call, libraries aside; `None` if the system cannot tell."""
    in_use()
    try:
        Path("/proc/self/clear_refs").write_text("5")  # Restarts the high-water mark.
    except OSError:
        return None
    call()
    after = _status()
    return after["VmHWM"] - after["RssFile"]
