"""vowels.py beside the same model in Keras: python vowels_keras.py TRAIN.ts TEST.ts"""

import sys

import keras
import numpy as np
import vowels


def padded(recordings, speakers):
    return keras.utils.pad_sequences(recordings, dtype="float32", padding="post"), speakers


def in_keras(net):
    """The same layers, from the same weights."""
    x = keras.Input((None, vowels.FEATURES))
    mask = keras.ops.any(keras.ops.not_equal(x, 0), axis=-1)
    h = keras.layers.Bidirectional(keras.layers.GRU(vowels.UNITS, return_sequences=True))(
        x, mask=mask
    )
    summary = keras.layers.Dropout(vowels.DROPOUT)(
        keras.layers.GlobalAveragePooling1D()(h, mask=mask)
    )
    model = keras.Model(x, keras.layers.Dense(vowels.SPEAKERS)(summary))
    model.set_weights([param.value for param in net.params().values()])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(vowels.LEARNING_RATE), loss, metrics=["accuracy"])
    return model


def main(training_path, test_path, epochs=100, seeds=3):
    training, validation = vowels.split(*vowels.read(training_path))
    test, scores = vowels.read(test_path), []
    for seed in range(seeds):
        ours, _ = vowels.train(training, validation, epochs, seed)
        keras.utils.set_random_seed(seed)
        theirs = in_keras(vowels.Listener(seed))
        stop = keras.callbacks.EarlyStopping(patience=vowels.PATIENCE, restore_best_weights=True)
        theirs.fit(
            *padded(*training),
            epochs=epochs,
            batch_size=vowels.BATCH,
            validation_data=padded(*validation),
            callbacks=[stop],
            verbose=0,
        )
        scores.append([vowels.accuracy(ours, test), theirs.evaluate(*padded(*test), verbose=0)[1]])
        print("seed {}: unspool {:.1%}, Keras {:.1%}".format(seed, *scores[-1]))
    print("mean: unspool {:.1%}, Keras {:.1%}".format(*np.mean(scores, axis=0)))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
