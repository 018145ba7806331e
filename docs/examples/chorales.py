"""Predict the next chord of Bach's chorales: python chorales.py jsb_chorales.mat"""

import sys

import keras
import matplotlib.pyplot as plt
import scipy.io

import unspool as us

UNITS = {"LSTM": 224, "GRU": 264}  # About 300,000 weights each.
PUBLISHED = {"LSTM": 8.45, "GRU": 8.43}  # Bai, Kolter and Koltun 2018.
NOTES, BATCH, DROPOUT, LEARNING_RATE, CLIP = 88, 8, 0.4, 5e-3, 5.0


def read(path):
    """The training, validation and test sets, as lists of chords and of the chords that follow."""
    file = scipy.io.loadmat(path)
    sets = [file[name][0] for name in ("traindata", "validdata", "testdata")]
    return [([roll[:-1] for roll in rolls], [roll[1:] for roll in rolls]) for rolls in sets]


def build(cell):
    return us.Chain(
        getattr(us.layers, cell)(NOTES, UNITS[cell], seed=0),
        us.layers.Dropout(DROPOUT),
        us.layers.Dense(UNITS[cell], NOTES, seed=1),
    )


def surprise(logits, chord):
    """The negative log-likelihood of a chord."""
    return us.sum(us.softplus(logits) - chord * logits)


def main(path, epochs=100):
    training, validation, test = read(path)
    scores = {}
    for cell, published in PUBLISHED.items():
        model = us.tf(us.unroll(build(cell)))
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
