"""The back ends under test."""

import pkgutil

import pytest

import unspool as us
from unspool_ir.compiler import engine_of

BUILT_IN = ("reference", "graph", "xla", "native")


def gpus():
    import tensorflow as tf

    return tf.config.list_physical_devices("GPU")


class Target:
    """Moves a reference model, or a net that reads no other step, to one back end."""

    def __init__(self, name):
        self.name = name
        self.is_reference = name == "reference"
        self.models = 0
        self.used_gpu = False
        self._adapter = None if name in BUILT_IN else _load(name)

    @property
    def clamps_indices(self):
        """Whether a computed index that is out of range is clamped, as by XLA, and not refused."""
        return self.name == "xla" or getattr(self._adapter, "clamps_indices", False)

    def __call__(self, model):
        self.models += 1
        if self.is_reference:
            return model
        if self._adapter is not None:
            self.used_gpu |= getattr(self._adapter, "uses_gpu", False)
            return self._adapter(model)
        from unspool_session.compiler import backend_of

        moved = us.tf(model, backend=self.name)
        assert moved.backend == self.name
        self.used_gpu |= "GPU" in str(backend_of(engine_of(moved)).device).upper()
        return moved

    def __str__(self):
        return self.name


def _load(name):
    if ":" not in name:
        raise pytest.UsageError(f"--backend is {', '.join(BUILT_IN)} or module:callable: {name}")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise pytest.UsageError(f"--backend {name} cannot be loaded: {error}") from error
