"""Files from releases that computed otherwise than the last Keras 2, against their own results."""

import json
from pathlib import Path

import h5py
import keras
import pytest

from unspool_oplayer import load_legacy_model, upgrade

FOLDER = Path(__file__).with_name("early_releases")
RELEASES = [
    *("keras-2.0.0", "keras-2.2.2", "keras-2.2.4", "tensorflow-1.12.3", "tensorflow-1.13.2"),
    *("tensorflow-1.15.5", "tensorflow-2.3.4", "tensorflow-2.4.4", "tensorflow-2.5.3"),
]


@pytest.mark.parametrize("release", RELEASES)
def test_a_file_computes_what_its_release_did(release, assert_matches, tmp_path):
    record, new = FOLDER / f"{release}.npz", tmp_path / "new.keras"
    assert_matches(upgrade(FOLDER / f"{release}.h5", new), record)
    assert_matches(keras.saving.load_model(new), record, gradients=False)


@pytest.mark.parametrize(
    ("in_json", "in_weights"), [({"keras_version": "2.2.4"}, "2.15.0"), ({}, "2.2.4")]
)
def test_the_version_is_that_of_the_json_if_it_has_one(
    in_json, in_weights, assert_matches, tmp_path
):
    weights, description = tmp_path / "weights.h5", tmp_path / "model.json"
    weights.write_bytes((FOLDER / "keras-2.2.4.h5").read_bytes())
    with h5py.File(weights, "r+") as file:
        description.write_text(json.dumps(json.loads(file.attrs.pop("model_config")) | in_json))
        file.attrs["keras_version"] = in_weights
    model = load_legacy_model(description, weights=weights)
    assert_matches(model, FOLDER / "keras-2.2.4.npz", gradients=False)
