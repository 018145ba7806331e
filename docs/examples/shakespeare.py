"""Learn a text by its characters, then write more: python shakespeare.py tinyshakespeare.txt"""

import sys
from pathlib import Path

import keras
import numpy as np

import unspool as us
from unspool import t

ROWS, WINDOW = 32, 64


class Writer(us.Net):
    """Sampling is a cycle through a draw, so all of it compiles to one loop."""

    def __init__(self, predict, start):
        self.predict, self.start = predict, start
        self.temperature = us.Param(1.0, trainable=False)

    def forward(self):
        character = us.state((), init=self.start, dtype="int")
        character[t] = us.random.categorical(self.predict(character[t - 1]) / self.temperature)
        return character


def in_rows(codes):
    """A text as `ROWS` long stretches, and the character after each of their characters."""
    size = (len(codes) - 1) // ROWS * ROWS
    return codes[:size].reshape(ROWS, -1), codes[1 : size + 1].reshape(ROWS, -1)


def main(path, epochs=3, units=256):
    alphabet, codes = np.unique(list(Path(path).read_text("utf-8")), return_inverse=True)
    training, validation = map(in_rows, np.split(codes, [len(codes) * 9 // 10]))
    predict = us.Chain(
        us.layers.Embedding(len(alphabet), 32, seed=0),
        us.layers.LSTM(units, seed=1),
        us.layers.Dense(len(alphabet), seed=2),
    )
    rate = keras.optimizers.schedules.CosineDecay(0.01, epochs * training[0].shape[1] // WINDOW)
    history = us.fit(
        us.tf(us.unroll(predict)),
        training,
        "cross_entropy",
        keras.optimizers.Adam(rate, global_clipnorm=1.0),
        epochs=epochs,
        truncate=WINDOW,  # An update every 64 characters. The state goes on; the gradient stops.
        validation_data=validation,
        seed=0,
    )
    print(f"validation loss: {history['val_loss'][-1]:.3f} nats a character")

    writer = Writer(predict, start=codes[0])
    write = us.tf(us.unroll(writer))
    for temperature in (0.3, 0.7, 1.2):
        writer.temperature.value = temperature  # A knob: nothing is compiled again.
        print(
            f"\n--- temperature {temperature}\n", *alphabet[write.single(steps=300, seed=0)], sep=""
        )
    return history["val_loss"][-1], write


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
