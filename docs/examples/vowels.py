"""Tell nine speakers apart by a vowel: python vowels.py TRAIN.ts TEST.ts"""

import sys
from pathlib import Path

import keras
import numpy as np

import unspool as us

FEATURES, UNITS, SPEAKERS = 12, 64, 9
BATCH, DROPOUT, LEARNING_RATE, PATIENCE = 16, 0.3, 3e-3, 10


def read(path):
    """A list of `(steps, 12)` recordings, each of its own length, and their speakers."""
    rows = [line.split(":") for line in Path(path).read_text().split("@data")[1].split()]
    recordings = [np.loadtxt(row[:-1], delimiter=",").T for row in rows]
    return recordings, np.array([int(row[-1]) - 1 for row in rows])


def split(recordings, speakers):
    """Holds out every fifth recording for validation."""
    kept = [recording for at, recording in enumerate(recordings) if at % 5]
    return (kept, np.delete(speakers, np.s_[::5])), (recordings[::5], speakers[::5])


class Listener(us.Net):
    def __init__(self, seed):
        self.encode = us.layers.Bidirectional(us.layers.GRU(FEATURES, UNITS, seed=seed))
        self.decide = us.layers.Dense(2 * UNITS, SPEAKERS, seed=seed)

    def forward(self, x):
        summary = us.time_mean(self.encode(x))
        return self.decide(us.dropout(summary, DROPOUT, per_sequence=True))


def train(training, validation, epochs, seed):
    model = us.tf(us.unroll(Listener(seed)))
    history = us.fit(
        model,
        training,
        "cross_entropy",
        keras.optimizers.Adam(LEARNING_RATE),
        epochs=epochs,
        batch_size=BATCH,
        validation_data=validation,
        metrics=["accuracy"],
        early_stopping=PATIENCE,
        seed=seed,
    )
    return model, history


def accuracy(model, data):
    return us.evaluate(model, data, "cross_entropy", metrics=["accuracy"])["accuracy"]


def main(training_path, test_path, epochs=100):
    model, history = train(*split(*read(training_path)), epochs, seed=0)
    score = accuracy(model, read(test_path))
    print(f"best of {history.epochs} epochs: {history.best_epoch + 1}; test accuracy {score:.1%}")
    history.plot().savefig("vowels.png")
    return score


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
