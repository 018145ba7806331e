"""Reads a model's description and weights, and nothing outside the files that were named."""

import dataclasses
import itertools
import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from unspool_ir import Error, FileError, FormatError

_BEST_DEFLATE_RATIO = 1032
_BUILT_IN_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
    h5py.h5z.FILTER_SHUFFLE,
}


@dataclasses.dataclass
class Saved:
    """What was read.

    Attributes:
        config: The model's `class_name` and `config`.
        weights: The arrays of each top-level layer that has any, in the file's order.
        weight_names: The names of those arrays.
        backend: The library that Keras ran on.
        version: That of the Keras that wrote it, if the file says.
    """

    config: Any = None
    weights: dict[str, list[Any]] | None = None
    weight_names: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    backend: str = "tensorflow"
    version: str | None = None


def read(path: Path, weights_path: Path | None) -> Saved:
    saved = _read_one(path)
    if saved.config is None:
        raise FormatError(
            f"{path} holds weights only, and no model. Load the model's JSON file, and pass this "
            "one as `weights=`."
        )
    if weights_path is not None:
        other = _read_one(weights_path)
        if other.weights is None:
            raise FormatError(f"{weights_path} holds no weights. Expected an .h5 file.")
        return dataclasses.replace(
            other, config=saved.config, version=saved.version or other.version
        )
    return saved


def _read_one(path: Path) -> Saved:
    if path.is_dir():
        raise FormatError(
            f"{path} is a folder. Expected an .h5 or JSON file; to run a SavedModel, use "
            "keras.layers.TFSMLayer."
        )
    try:
        with path.open("rb") as file:
            start = file.read(8)
        if start.startswith(b"PK"):
            raise FormatError(
                f"{path} is a zip archive. Open a .keras file with keras.saving.load_model."
            )
        if not (start.startswith(b"\x89HDF") or h5py.is_hdf5(path)):
            config = _parse(path.read_bytes(), f"{path} is neither an HDF5 file nor JSON")
            return Saved(config, version=_version(config))
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from error
    try:
        with h5py.File(path, "r") as file:
            return _Hdf5(path).read(file)
    except Error:
        raise
    except Exception as error:  # h5py reports damage as any of a dozen types.
        raise FormatError(f"{path} is damaged or cut short: {error}") from error


def _parse(text: str | bytes, complaint: str) -> Any:
    try:
        config = json.loads(text, object_hook=_revive)
        if isinstance(config, str):  # `json.dump(model.to_json(), file)` encodes twice.
            config = json.loads(config, object_hook=_revive)
    except (ValueError, TypeError, RecursionError) as error:
        raise FormatError(f"{complaint}: {error}") from error
    if not (isinstance(config, dict) and {"class_name", "config"} <= set(config)):
        raise FormatError(f"{complaint} that describes a Keras model.")
    return config


def _revive(data: dict[str, Any]) -> Any:
    """The values for which JSON has no form, as the versions of Keras 2 wrote them."""
    match data:
        case {"class_name": "__tuple__" | "TensorShape", "items": items}:
            return items
        case {"class_name": "__tuple__", "config": {"value": items}}:
            return items
        case {"class_name": "__tensor__" | "__numpy__", "config": {"value": value}}:
            return value
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__slice__", "config": bounds}:
            return bounds
        case {"class_name": "__bytes__", "value": text}:
            return text
        case {"class_name": "__bytes__", "config": {"value": text}}:
            return text
    return data


def _version(notes: Any) -> str | None:
    if "keras_version" not in notes:
        return None
    version = _text(notes["keras_version"])
    major = version.partition(".")[0]
    if major in ("0", "1"):
        raise FormatError(f"The file is from Keras {version}. Load and save it in Keras 2 first.")
    if major == "3":
        raise FormatError(f"The file is from Keras {version}. Use keras.saving.load_model.")
    return version


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


class _Hdf5:
    """Follows no link, and believes no size that the file's own length does not bear out."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._bytes_left = path.stat().st_size

    def read(self, file: Any) -> Saved:
        backend = _text(file.attrs.get("backend", "tensorflow"))
        saved = Saved(backend=backend, version=_version(file.attrs))
        if "model_config" in file.attrs:
            complaint = f"{self._path} is damaged: its model_config is not JSON"
            saved.config = _parse(_text(file.attrs["model_config"]), complaint)
            saved.version = _version(saved.config) or saved.version
        root = self._child(file, "model_weights") if "model_weights" in list(file) else file
        if saved.config is None and not {"layer_names", "layer_names0"} & set(root.attrs):
            raise FormatError(f"{self._path} is an HDF5 file, but not one that Keras 2 wrote.")
        saved.weights = {}
        for layer in self._names(root, "layer_names"):
            group = self._child(root, layer)
            if names := self._names(group, "weight_names"):
                saved.weights[layer] = [self._array(self._child(group, name)) for name in names]
                saved.weight_names[layer] = names
        return saved

    def _names(self, group: Any, key: str) -> list[str]:
        """A list of names, which Keras splits over numbered attributes when it is long."""
        numbered = (f"{key}{index}" for index in itertools.count())
        keys = itertools.takewhile(lambda part: part in group.attrs, numbered)
        parts = [key] if key in group.attrs else keys
        return [_text(name) for part in parts for name in group.attrs[part]]

    def _child(self, group: Any, path: str) -> Any:
        for name in filter(None, path.split("/")):
            link = group.get(name, getlink=True)
            if link is None:
                raise FormatError(f"{self._path} is damaged: {path!r} is missing.")
            if not isinstance(link, h5py.HardLink):
                raise FormatError(f"In {self._path}, {path!r} is a link, and none is followed.")
            group = group[name]
        return group

    def _array(self, dataset: Any) -> Any:
        place = f"In {self._path}, the weight {dataset.name!r}"
        if dataset.external or dataset.is_virtual:
            raise FormatError(f"{place} is stored in another file, which is not read.")
        properties = dataset.id.get_create_plist()
        filters = {properties.get_filter(i)[0] for i in range(properties.get_nfilters())}
        if not filters <= _BUILT_IN_FILTERS:
            raise FormatError(f"{place} needs an HDF5 plug-in. Repack the file with gzip.")
        bfloat16 = dataset.dtype.kind == "V" and dataset.dtype.itemsize == 2
        if dataset.dtype.kind not in "biufc" and not bfloat16:
            raise FormatError(f"{place} holds {dataset.dtype}, not numbers.")
        stored = dataset.id.get_storage_size()
        self._bytes_left -= stored
        most = stored * (_BEST_DEFLATE_RATIO if filters else 1)
        if self._bytes_left < 0 or dataset.nbytes > most:
            raise FormatError(f"{place} claims shape {dataset.shape}, more than the file holds.")
        array = np.asarray(dataset[()])
        return (array.view("<u2").astype("<u4") << 16).view("<f4") if bfloat16 else array
