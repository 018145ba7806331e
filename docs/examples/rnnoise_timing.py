"""RNNoise's time for one frame, in each form: python rnnoise_timing.py model.h5"""

import contextlib
import sys
import tempfile
import timeit

import keras
import numpy as np
import rnnoise
import tensorflow as tf

import unspool as us
from unspool_oplayer import load_legacy_model

FRAME_SECONDS = 0.01


def in_keras(original):
    """What a Keras user would do: the same model with stateful GRUs, compiled for one frame."""

    def stateful(layer):
        changes = {"stateful": True} if isinstance(layer, keras.layers.GRU) else {}
        return type(layer).from_config(layer.get_config() | changes)

    frame = keras.Input(batch_shape=(1, 1, rnnoise.FEATURES))
    model = keras.models.clone_model(original, frame, stateful)
    model.set_weights(original.get_weights())
    step = tf.function(model, jit_compile=True)
    return lambda frames: np.stack([step(x)[0].numpy()[0, 0] for x in frames[:, None, None]])


def main(path):
    original = load_legacy_model(path)
    stream = us.tf(us.unroll1(us.keras.from_keras(original)))
    frames = np.random.default_rng(0).normal(size=(5000, rnnoise.FEATURES)).astype(np.float32)
    expected = original.predict(frames[None, :50], verbose=0)[0][0]
    forms = {
        "`us.unroll1`, from Python": lambda frames: rnnoise.in_python(stream, frames),
        "LiteRT export, from Python": lambda frames: rnnoise.in_litert("rnnoise.tflite", frames),
        "C export": lambda frames: rnnoise.in_c("rnnoise/gains", frames),
        "Keras, stateful, under XLA": in_keras(original),
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rnnoise.build(stream, frames)
        print("| form | µs a frame | times faster than real time |\n|---|--:|--:|")
        for name, run in forms.items():
            np.testing.assert_allclose(run(frames[:50]), expected, atol=1e-4)
            laps = timeit.repeat(lambda run=run: run(frames), number=1, repeat=5)
            seconds = np.median(laps) / len(frames)
            print(f"| {name} | {seconds * 1e6:.1f} | {FRAME_SECONDS / seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
