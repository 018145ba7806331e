"""A `.keras` file that version 0.1.0 wrote, with what Keras 2 computed for its model."""

import json
import zipfile
from pathlib import Path

import keras
import pytest

import unspool_oplayer

SAVED = Path(__file__).with_name("released") / "every_layer.keras"
# Other ranks of the layers that the file holds, and ones that only early Keras 3 needs.
NOT_IN_THE_FILE = ("ConvLSTM2D", "ConvLSTM3D", *(f"Conv{rank}DTranspose" for rank in (1, 2, 3)))


def version(text):
    return [int(part) for part in text.split(".")[:2]]


def test_it_computes_what_it_did(assert_matches):
    with zipfile.ZipFile(SAVED) as archive:
        writer = json.loads(archive.read("metadata.json"))["keras_version"]
    if version(keras.__version__) < version(writer):
        pytest.skip(f"Keras cannot read the files of a later version, here {writer}")
    model = keras.saving.load_model(SAVED, {"times": lambda x, by: x * by})
    assert_matches(model, SAVED.with_suffix(".npz"))


@pytest.mark.parametrize("name", NOT_IN_THE_FILE)
def test_the_other_layers_keep_their_registered_names(name):
    cls = keras.saving.get_registered_object(f"unspool>{name}")
    assert issubclass(cls, getattr(keras.layers, name))
    assert cls.__module__.startswith(unspool_oplayer.__name__)
