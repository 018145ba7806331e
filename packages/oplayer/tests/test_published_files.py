"""Files that old versions of TensorFlow wrote, against what those versions computed."""

import keras
import pytest

from unspool_oplayer import upgrade

MADE_HERE = ("arithmetic", "attention_pool", "slicing", "split_outputs")
NAMES = ["dl4j_permute", "dl4j_reshape", *(f"{n}_tf{v}" for n in MADE_HERE for v in (23, 215))]


@pytest.mark.parametrize("name", NAMES)
def test_op_layers(name, shared_data, assert_matches, tmp_path):
    old, new = shared_data / "legacy_keras" / f"{name}.h5", tmp_path / "new.keras"
    assert_matches(upgrade(old, new), old.with_suffix(".npz"))
    assert_matches(keras.saving.load_model(new), old.with_suffix(".npz"))


def test_rnnoise(shared_data, assert_matches, tmp_path):
    folder, new = shared_data / "rnnoise", tmp_path / "new.keras"
    with pytest.warns(UserWarning, match="WeightClip"):
        model = upgrade(folder / "model.h5", new)
    assert_matches(model, folder / "recorded.npz", gradients=False)
    assert_matches(keras.saving.load_model(new), folder / "recorded.npz", gradients=False)
