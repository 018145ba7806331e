"""Time to the published figures, beside peers: python chorales_timing.py jsb_chorales.mat

Every side starts from the same weights, in a process of its own, and gets the same batches.
"""

import multiprocessing
import os
import sys
import tempfile
import time

import keras
import numpy as np
from chorales import BATCH, CLIP, DROPOUT, LEARNING_RATE, NOTES, PUBLISHED, UNITS, read, surprise
from chorales import build as build_net

import unspool as us

MOST_SECONDS = 60


def in_unspool(cell, net):
    model = us.tf(us.unroll(net))
    trainer = us.Trainer(
        model, surprise, keras.optimizers.Adam(LEARNING_RATE, global_clipnorm=CLIP)
    )
    return (
        lambda x, y, mask: trainer.step(x, y, lengths=mask.sum(1)),
        lambda x, mask: model(x, lengths=mask.sum(1)),
    )


def in_keras(cell, net):
    model = keras.Sequential(
        [
            keras.Input((None, NOTES)),
            getattr(keras.layers, cell)(UNITS[cell], return_sequences=True),
            keras.layers.Dropout(DROPOUT),
            keras.layers.Dense(NOTES),
        ]
    )
    model.set_weights([param.value for param in net.params().values()])
    model.compile(
        keras.optimizers.Adam(LEARNING_RATE, global_clipnorm=CLIP),
        keras.losses.BinaryCrossentropy(from_logits=True),
    )
    return (
        lambda x, y, mask: model.train_on_batch(x, y, np.float32(NOTES * mask / mask.mean())),
        lambda x, mask: model.predict_on_batch(x),
    )


def in_pytorch(cell, net):
    import torch

    torch.manual_seed(0)
    rnn = getattr(torch.nn, cell)(NOTES, UNITS[cell], batch_first=True)
    head = torch.nn.Linear(UNITS[cell], NOTES)
    weights = [*rnn.parameters(), *head.parameters()]
    W, U, b, V, a = (param.value for param in net.params().values())
    if cell == "LSTM":
        values = [W, U, b, 0 * b]
        rnn.bias_hh_l0.requires_grad = False
    else:  # PyTorch puts the reset gate first.
        order = np.arange(W.shape[1]).reshape(3, -1)[[1, 0, 2]].ravel()
        values = [value[..., order] for value in (W, U, *b)]
    for weight, value in zip(weights, [*values, V, a]):
        weight.data = torch.tensor(value.T.copy())
    optimizer = torch.optim.Adam(weights, LEARNING_RATE, eps=1e-7, fused=True)

    def learn(*batch):
        x, y, mask = map(torch.from_numpy, batch)
        logits = head(torch.dropout(rnn(x)[0][mask], DROPOUT, train=True))
        optimizer.zero_grad()
        (NOTES * torch.nn.functional.binary_cross_entropy_with_logits(logits, y[mask])).backward()
        torch.nn.utils.clip_grad_norm_(weights, CLIP)
        optimizer.step()

    return learn, torch.no_grad()(lambda x, mask: head(rnn(torch.from_numpy(x))[0]).numpy())


SIDES = {"unspool": in_unspool, "Keras": in_keras, "PyTorch": in_pytorch}


def batches(data, random=None):
    order = np.arange(len(data[0])) if random is None else random.permutation(len(data[0]))
    for rows in np.split(order, range(BATCH, len(order), BATCH)):
        x, y = ([part[row] for row in rows] for part in data)
        mask = np.arange(max(map(len, x))) < np.array([[len(roll)] for roll in x])
        x, y = (keras.utils.pad_sequences(v, dtype="float32", padding="post") for v in (x, y))
        yield x, y, mask


def score(predict, data):
    steps = [(predict(x, mask)[mask], y[mask]) for x, y, mask in batches(data)]
    logits, chords = map(np.concatenate, zip(*steps))
    return np.mean(np.sum(np.logaddexp(0, logits) - chords * logits, axis=1))


def race(path, cell, side):
    """A row of the table. The clock covers compiling, training and validation, but not testing."""
    if side == "PyTorch":
        import torch._dynamo  # noqa: F401  Its optimizers would import this on the clock.
    keras.utils.set_random_seed(0)
    training, validation, test = read(path)
    net, random = build_net(cell), np.random.default_rng(0)
    start, laps, best, found = time.perf_counter(), [], np.inf, np.inf
    learn, predict = SIDES[side](cell, net)
    while found > PUBLISHED[cell] and sum(laps) < MOST_SECONDS:
        for batch in batches(training, random):
            learn(*batch)
        loss = score(predict, validation)
        laps.append(time.perf_counter() - start)
        if loss < best:
            best, found = loss, score(predict, test)
        start = time.perf_counter()
    seconds = f"{sum(laps):.1f}" if found <= PUBLISHED[cell] else f"not in {sum(laps):.0f}"
    return (
        f"| {cell} | {side} | {seconds} | {len(laps)} | {laps[0]:.2f} | {np.median(laps):.2f} "
        f"| {found:.3f} |"
    )


def main(path):
    print("| cell | library | seconds | epochs | first epoch, s | median epoch, s | test loss |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for cell in PUBLISHED:
        for side in SIDES:
            with tempfile.TemporaryDirectory() as empty:
                os.environ["UNSPOOL_CACHE"] = empty
                with multiprocessing.get_context("spawn").Pool(1) as process:
                    print(process.apply(race, (path, cell, side)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
