"""Predict the next chord of Bach's chorales: python chorales.py jsb_chorales.mat"""

import sys

import keras
import matplotlib.pyplot as plt
import numpy as np
import scipy.io

import unspool as us

UNITS = {"LSTM": 224, "GRU": 264}  # About 300,000 weights each.
PUBLISHED = {"LSTM": 8.45, "GRU": 8.43}  # Bai, Kolter and Koltun 2018.
NOTES, BATCH, LEARNING_RATE, CLIP = 88, 8, 5e-3, 5.0
DROPOUT = {"LSTM": (0.0, 0.0, 0.4), "GRU": (0.1, 0.3, 0.5)}  # On the input, state and output.


def read(path):
    """The training, validation and test sets, as lists of chords and of the chords that follow."""
    file = scipy.io.loadmat(path)
    sets = [file[name][0] for name in ("traindata", "validdata", "testdata")]
    return [([roll[:-1] for roll in rolls], [roll[1:] for roll in rolls]) for rolls in sets]


def build(cell, training):
    before, within, after = DROPOUT[cell]
    core = getattr(us.layers, cell)(NOTES, UNITS[cell], recurrent_dropout=within, seed=0)
    head = us.layers.Dense(UNITS[cell], NOTES, seed=1)
    if cell == "GRU":  # It does better if it starts from how common each note is.
        frequency = np.concatenate(training[1]).mean(0).clip(1e-4)
        head.b.value = np.log(frequency / (1 - frequency))
    return us.Chain(us.layers.Dropout(before), core, us.layers.Dropout(after), head)


def surprise(logits, chord):
    """The negative log-likelihood of a chord."""
    return us.sum(us.softplus(logits) - chord * logits)


def main(path, epochs=100):
    training, validation, test = read(path)
    scores = {}
    for cell, published in PUBLISHED.items():
        model = us.tf(us.unroll(build(cell, training)))
        history = us.fit(
            model,
            training,
            surprise,
            keras.optimizers.Adam(LEARNING_RATE, global_clipnorm=CLIP),
            epochs=epochs,
            batch_size=BATCH,
            validation_data=validation,
            early_stopping=8,
            seed=0,
        )
        scores[cell] = us.evaluate(model, test, surprise)["loss"]
        print(
            f"{cell}, {sum(p.value.size for p in model.params().values()):,} weights: "
            f"validation {min(history['val_loss']):.3f} after {history.best_epoch + 1} epochs, "
            f"test {scores[cell]:.3f}, published {published}"
        )
        plt.plot(range(1, history.epochs + 1), history["val_loss"], label=cell)
    plt.gca().set(xlabel="epoch", ylabel="validation loss, nats a chord")
    plt.legend()
    plt.savefig("chorales.png")
    return scores


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
