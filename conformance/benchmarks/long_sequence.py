"""Trains on one very long sequence, with and without checkpointing, each in a new process.

python -m conformance.benchmarks.long_sequence [STEPS]
"""

import json
import subprocess
import sys
import time

import numpy as np

import unspool as us
from conformance.benchmarks.memory import Meter, stop_hoarding

INPUTS, UNITS, UPDATES = 8, 64, 3


def train(steps: int, checkpointing: bool) -> dict:
    stop_hoarding()
    x = np.random.default_rng(0).standard_normal((1, steps, INPUTS), np.float32)
    y = np.roll(x[..., :1], 1, axis=1)
    net = us.Chain(us.layers.LSTM(UNITS, seed=0), us.layers.Dense(1, seed=1))
    trainer = us.Trainer(us.tf(us.unroll(net), checkpointing=checkpointing), "mse", "adam")
    trainer.step(x[:, :8], y[:, :8])
    losses, start = [], time.perf_counter()
    peak = Meter().peak(lambda: losses.extend(trainer.step(x, y) for _ in range(UPDATES)))
    seconds = (time.perf_counter() - start) / UPDATES
    return {"seconds": seconds, "mib": (peak or float("nan")) / 2**20, "losses": losses}


def main(steps: str = "1000000", checkpointing: str = "") -> None:
    if checkpointing:
        print(json.dumps(train(int(steps), checkpointing == "on")))
        return
    print("| checkpointing | seconds a step | added memory, MiB | losses |\n|---|--:|--:|---|")
    for setting in ("off", "on"):
        output = subprocess.check_output([sys.executable, "-m", __spec__.name, steps, setting])
        found = json.loads(output)
        losses = ", ".join(f"{loss:.6f}" for loss in found["losses"])
        print(f"| {setting} | {found['seconds']:.2f} | {found['mib']:.0f} | {losses} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
