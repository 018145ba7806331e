"""`us.keras.Layer` where Keras copies it, wraps it or writes it down."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from numpy.testing import assert_allclose

import unspool as us

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 5, 2)).astype("float32")
TOKENS = RNG.integers(5, size=(3, 5))

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")


def gru(*sizes, **options):
    return us.keras.Layer(us.layers.GRU(*sizes), backend="graph", **options)


def model_of(*links, shape=(None, 2)):
    return keras.Sequential([keras.Input(shape), *links])


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.models.load_model(folder / "model.keras")


def test_a_file_of_the_first_release_loads_whole():
    model = keras.models.load_model(Path(__file__).parent / "files" / "layer1.keras")
    backwards, last = model(np.array([[1, 4, 2]]))
    assert_allclose(np.ravel(backwards), [0.1777, 0.221944, 0.230582], atol=1e-5)
    assert_allclose(np.ravel(last), [0.317281, -0.220767], atol=1e-5)
    assert len(model.weights) == 9  # Two layers share the three of a GRU.


@pytest.mark.parametrize("return_sequences", [True, False])
def test_in_the_bidirectional_of_keras(return_sequences, tmp_path):
    ours, theirs = (
        model_of(layers.Masking(), layers.Bidirectional(make(3, return_sequences=return_sequences)))
        for make in (gru, layers.GRU)
    )
    ours.set_weights(theirs.get_weights())
    padded = X * (np.arange(5) < [[5], [3], [1]])[..., None]
    assert_allclose(ours(padded), theirs(padded), atol=1e-5)
    assert_allclose(reloaded(ours, tmp_path)(padded), theirs(padded), atol=1e-5)


@pytest.mark.parametrize("has_run", [False, True])
def test_directions_that_are_made_during_a_load_stay_apart(has_run, tmp_path):
    class Tagger(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            layer = gru(3)
            if has_run:
                layer.build(X.shape)
            self.both = layers.Bidirectional(layer)

        def call(self, x):
            return self.both(x)

    model = Tagger()
    model(X)
    model.set_weights([RNG.normal(size=weight.shape) for weight in model.weights])
    with keras.saving.custom_object_scope({"Tagger": Tagger}):
        assert_allclose(reloaded(model, tmp_path)(X), model(X), atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*not yet been built")
def test_a_net_that_has_not_run_is_copied_but_not_saved(tmp_path):
    model = keras.Sequential([gru(2, 3)])
    clone = keras.models.clone_model(model)
    assert clone.layers[0].net.W is not model.layers[0].net.W
    with pytest.raises(us.ArgumentError, match="has not run"):
        model.save(tmp_path / "model.keras")
    with pytest.raises(us.FormatError, match="holds no equations"):
        us.keras.Layer.from_config({**gru(3).get_config(), "net_not_run": "of another process"})
    assert_allclose(clone(X), model(X), atol=1e-6)
    gain = us.Param(2.0)
    with pytest.raises((us.KindError, TypeError), match=r"keras\.Input first"):
        layers.Bidirectional(us.keras.Layer(us.net(lambda x: gain * x)))


def test_only_the_inputs_that_index_are_taken_for_tokens(tmp_path):
    table, cell = us.layers.Embedding(5, 2), us.layers.GRU(2)
    net = us.net(lambda word, gap, h0: cell(table(word) * gap, h0), per_sequence=["h0"])
    inputs = [keras.Input((None,)), keras.Input((None,)), keras.Input((2,))]
    layer = us.keras.Layer(net, backend="graph")
    model, xs = keras.Model(inputs, layer(inputs[:2], inputs[2])), [TOKENS, X[..., 0], X[:, 0]]
    for same in (model, reloaded(model, tmp_path)):
        assert_allclose(same(xs), us.unroll(net)(*xs), atol=1e-5)


def test_in_time_distributed_over_the_letters_of_words(tmp_path):
    net = us.Chain(us.layers.Embedding(5, 2), us.layers.GRU(2))
    each_word = layers.TimeDistributed(us.keras.Layer(net, False, backend="graph"))
    model = reloaded(model_of(each_word, shape=(3, 5)), tmp_path)
    assert_allclose(model(TOKENS[None])[0], us.unroll(net)(TOKENS)[:, -1], atol=1e-5)


def test_a_tensorflow_checkpoint_holds_the_weights(tmp_path):
    saved, built, unbuilt = model_of(gru(3)), model_of(gru(3)), gru(3)
    tf.train.Checkpoint(model=saved).write(tmp_path / "model")
    tf.train.Checkpoint(model=built).read(tmp_path / "model")
    tf.train.Checkpoint(layer=saved.layers[0]).write(tmp_path / "layer")
    tf.train.Checkpoint(layer=unbuilt).read(tmp_path / "layer")
    assert_allclose(us.unroll(built.layers[0].net)(X), saved(X), atol=1e-6)
    assert_allclose(unbuilt(X), saved(X), atol=1e-6)


def test_export(tmp_path):
    model = model_of(gru(3))
    model.export(tmp_path / "exported", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "exported")
    assert_allclose(loaded.serve(X), model(X), atol=1e-6)
