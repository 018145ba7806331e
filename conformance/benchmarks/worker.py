"""What runs inside a side's process, at the contest's request."""

import gc
import importlib
import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from conformance.benchmarks import memory, problem
from conformance.benchmarks.cases import Case, Size
from conformance.benchmarks.sides import Runner

_SHORTEST_SAMPLE = 2e-4  # Quicker calls are timed several at once.
_runners: dict[tuple[Case, str], Runner] = {}


def start(log: Path, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)


def _module(side: str):
    return importlib.import_module(f"{__package__}.sides.{side.partition('-')[0]}_side")


def load(side: str, rehearse: bool) -> None:
    """Imports the side. A tiny rehearsal keeps one-off costs from falling on its first case."""
    _module(side)
    if rehearse:
        work = "infer" if side in ("onnxruntime", "litert") else "train"
        case = Case("rehearsal", work, "lstm", Size(2, 3, 2, 3), ())
        next(iter(_module(side).variants(case, side).values()))(problem.make(case)).call()
        gc.freeze()  # Or each memory reading would wait for a walk over all that was imported.


def variants(side: str, case: Case) -> list[str]:
    return list(_module(side).variants(case, side))


def prepare(side: str, case: Case, variant: str) -> dict:
    """Builds a runner and takes its first steps. Returns their results, time and memory."""
    build = _module(side).variants(case, side)[variant]
    memory.stop_hoarding()
    # No two frameworks draw the same numbers, so results are compared with dropout off.
    plain = replace(case, dropout=0.0, input_dropout=0.0)
    evidence = None
    if plain != case:
        runner = build(problem.make(plain))
        runner.enter()
        evidence = _evidence(plain, runner, runner.call())
        if side == case.witness:
            return {"evidence": evidence}
        del runner

    given = problem.make(case)
    meter = memory.Meter()
    started = time.perf_counter()
    runner = _runners[case, variant] = build(given)
    runner.enter()
    first = runner.call()
    first_step = time.perf_counter() - started
    evidence = evidence or _evidence(case, runner, first)
    del first
    held = sum(value.nbytes for value in evidence.values()) if plain == case else 0
    peak = meter.peak(runner.call, besides=held)
    used = None if peak is None else peak / 2**20
    _wait_until_idle()
    return {"evidence": evidence, "first_step_s": first_step, "memory_mib": used}


def _evidence(case: Case, runner: Runner, first) -> dict[str, np.ndarray]:
    """What the sides must agree on."""
    if runner.weights is None:
        later = [runner.call() for _ in range(3 if case.work == "stream" else 1)]
        return {"first output": np.array(first), "last output": np.array(later[-1])}
    initial = problem.make(case).weights
    changes = {f"change in {k}": value - initial[k] for k, value in runner.weights().items()}
    return {"first loss": np.array(first), "second loss": np.array(runner.call()), **changes}


def sample(case: Case, variant: str, seconds: float) -> list[float]:
    """Warms up again, then returns the seconds that each call takes, for about `seconds`."""
    runner, clock = _runners[case, variant], time.perf_counter
    memory.hoard()
    runner.enter()
    if runner.sample:
        times = runner.sample(seconds)
    else:
        call, calls, started = runner.call, 0, clock()
        while clock() - started < seconds / 4:
            call()
            calls += 1
        repeats = range(1 + int(_SHORTEST_SAMPLE * calls / (clock() - started)))
        times, end = [], clock() + seconds
        while (started := clock()) < end:
            for _ in repeats:
                call()
            times.append((clock() - started) / len(repeats))
    _wait_until_idle()
    return times


def _wait_until_idle() -> None:
    """Threads that spin after their work would slow the side whose turn is next."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.002:
            return


def forget() -> None:
    memory.stop_hoarding()
    for runner in _runners.values():
        runner.call()  # A thread's heap shrinks only when that thread frees something.
    _runners.clear()


def product_peak() -> float:
    """The best GFLOP/s that NumPy or PyTorch reaches on a float32 matrix product."""
    arrays = [np.random.default_rng(0).random((n, n), np.float32) for n in (1024, 2048)]
    trials = [(np.matmul, a, np.empty_like(a)) for a in arrays]
    with suppress(ImportError):
        torch = importlib.import_module("torch")
        trials += [(torch.mm, *map(torch.from_numpy, trial[1:])) for trial in trials]
    best = 0.0
    for multiply, matrix, out in trials:
        end = time.perf_counter() + 0.25
        while (started := time.perf_counter()) < end:
            multiply(matrix, matrix, out=out)
            best = max(best, 2 * len(matrix) ** 3 / (time.perf_counter() - started) / 1e9)
        _wait_until_idle()
    return best
