"""Take RNNoise from its Keras 2 file to a stream, LiteRT and C: python rnnoise.py model.h5"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import unspool as us
from unspool_oplayer import load_legacy_model

FEATURES, BANDS = 42, 22


def in_python(stream, frames):
    stream.reset()
    return np.concatenate([stream(frame)[0] for frame in frames[:, None]])


def in_litert(path, frames):
    interpreter = Interpreter(path)
    step = interpreter.get_signature_runner("step")
    state = interpreter.get_signature_runner("zero_state")(batch=np.array(1, np.int32))
    gains = []
    for frame in frames[:, None]:
        result = step(**state, x=frame)
        state = {name: result[name] for name in state}
        gains.append(result["output.0"])
    return np.concatenate(gains)


def in_c(program, frames):
    gains = subprocess.check_output(program, input=frames.tobytes())
    return np.frombuffer(gains, np.float32).reshape(-1, BANDS)


def build(stream, frames):
    """Writes rnnoise.tflite, rnnoise/rnnoise.c and a program around that."""
    us.export.litert(stream, "rnnoise.tflite", frames[:1])
    us.export.c(stream, "rnnoise", frames[:1])
    sources = Path(__file__).with_name("rnnoise_main.c"), "rnnoise/rnnoise.c"
    flags = "-O3", "-march=native", "-Irnnoise", "-lm"
    subprocess.check_call(["cc", *sources, *flags, "-o", "rnnoise/gains"])


def main(path, count=200):
    original = load_legacy_model(path)
    stream = us.tf(us.unroll1(us.keras.from_keras(original)))
    frames = np.random.default_rng(0).normal(size=(count, FEATURES)).astype(np.float32)
    build(stream, frames)

    expected = original.predict(frames[None], verbose=0)[0][0]
    results = {
        "stream": in_python(stream, frames),
        "LiteRT": in_litert("rnnoise.tflite", frames),
        "C": in_c("rnnoise/gains", frames),
    }
    for name, gains in results.items():
        print(f"{name}: largest difference from Keras {abs(gains - expected).max():.1e}")
    return stream


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
