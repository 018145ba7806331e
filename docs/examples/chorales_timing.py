"""Time to the published figures, beside peers: python chorales_timing.py jsb_chorales.mat

Every side starts from the same weights, in a process of its own, and gets the same batches.
"""

import multiprocessing
import os
import sys
import tempfile
import time

import chorales
import keras
import numpy as np
from chorales import BATCH, CLIP, DROPOUT, LEARNING_RATE, NOTES, PUBLISHED, UNITS

import unspool as us

MOST_SECONDS = 75


def in_unspool(cell, net):
    model = us.tf(us.unroll(net))
    trainer = us.Trainer(
        model, chorales.surprise, keras.optimizers.Adam(LEARNING_RATE, global_clipnorm=CLIP)
    )
    return (
        lambda x, y, mask: trainer.step(x, y, lengths=mask.sum(1)),
        lambda x, mask: model(x, lengths=mask.sum(1)),
    )


def in_keras(cell, net):
    before, within, after = DROPOUT[cell]
    model = keras.Sequential(
        [
            keras.Input((None, NOTES)),
            keras.layers.Dropout(before),
            getattr(keras.layers, cell)(
                UNITS[cell], return_sequences=True, recurrent_dropout=within
            ),
            keras.layers.Dropout(after),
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
    before, within, after = DROPOUT[cell]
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

    def with_recurrent_dropout(x):
        """`nn.GRU` has none, so it trains as a loop with the input's product taken out."""
        W, U, b, c = rnn.parameters()
        h, steps = torch.zeros(len(x), UNITS[cell]), []
        kept = torch.dropout(torch.ones_like(h), within, train=True)
        for projected in torch.nn.functional.linear(x, W, b).unbind(1):
            xr, xz, xg = projected.chunk(3, 1)
            hr, hz, hg = torch.nn.functional.linear(h * kept, U, c).chunk(3, 1)
            h = torch.lerp(torch.tanh(xg + torch.sigmoid(xr + hr) * hg), h, torch.sigmoid(xz + hz))
            steps.append(h)
        return torch.stack(steps, 1)

    def learn(*batch):
        x, y, mask = map(torch.from_numpy, batch)
        x = torch.dropout(x, before, train=True)
        h = with_recurrent_dropout(x) if within else rnn(x)[0]
        logits = head(torch.dropout(h[mask], after, train=True))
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
    training, validation, test = chorales.read(path)
    net, random = chorales.build(cell, training), np.random.default_rng(0)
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
