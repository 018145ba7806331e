"""Tells Keras about our layer as soon as both are imported, without importing Keras.

Keras imports no other package while it loads a file, so a class must be registered beforehand.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _LayerOnDemand:
    """Stands in Keras's registry until `unspool.keras` is imported and takes its place."""

    @staticmethod
    def from_config(config: dict[str, Any]) -> Any:
        return importlib.import_module("unspool.keras").Layer.from_config(config)


def _register(keras: ModuleType) -> None:
    saving = getattr(keras, "saving", None)
    if hasattr(saving, "get_custom_objects"):
        keras.saving.get_custom_objects().setdefault("unspool>Layer", _LayerOnDemand)


class _Watcher:
    """Finds Keras as the other finders do, and registers the layer once it has been imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "keras":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, found), None)
        loader: Any = spec and spec.loader
        if hasattr(loader, "exec_module") and hasattr(loader, "__dict__"):
            execute = loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # One loader may serve many modules.
                    _register(module)

            loader.exec_module = execute_and_register
        return spec


def register_with_keras() -> None:
    if keras := sys.modules.get("keras"):
        _register(keras)
    else:
        sys.meta_path.insert(0, _Watcher())
