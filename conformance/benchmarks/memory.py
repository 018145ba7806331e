"""Measures the memory of one case in a process that runs many. It needs Linux and glibc."""

import ctypes
import gc
import sys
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


def _release() -> None:
    gc.collect()
    _libc("malloc_trim", 0)


def _pool() -> dict[str, int]:
    """The `current` and `peak` bytes lent by TensorFlow's pool. Asking restarts the peak."""
    if tf := sys.modules.get("tensorflow"):
        with suppress(ValueError):  # Without oneDNN it has no pool, and no figures.
            figures = tf.config.experimental.get_memory_info("CPU:0")
            tf.config.experimental.reset_memory_stats("CPU:0")
            return figures
    return {"current": 0, "peak": 0}


class Meter:
    """Measures memory above the level at which it was made."""

    def __init__(self) -> None:
        _release()
        self._resident, self._lent = _status().get("RssAnon", 0), _pool()["current"]

    def peak(self, call: Callable, besides: int = 0) -> int | None:
        """The most bytes during a call, less `besides`; `None` if the system cannot tell."""
        _release()
        try:
            Path("/proc/self/clear_refs").write_text("5")  # Restarts the high-water mark.
        except OSError:
            return None
        _pool()
        call()
        after = _status()
        resident = after["VmHWM"] - after["RssFile"] - self._resident - besides
        # TensorFlow's pool never shrinks, so a case can fit in the pages of an earlier one.
        return max(resident, _pool()["peak"] - self._lent, 0)
