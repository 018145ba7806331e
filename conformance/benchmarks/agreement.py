"""Whether two sides did the same work."""

import numpy as np

# Relative to the expected array's norm. A weight's change is the difference of two nearly equal
# float32 numbers, so it is the least exact.
_TOLERANCES = {"loss": 1e-4, "output": 1e-4, "change": 5e-3}


def disagreement(actual: dict, expected: dict) -> str | None:
    """The first way in which two sides' results differ, if there is one."""
    if set(actual) != set(expected):
        return f"gave {sorted(actual)}, not {sorted(expected)}"
    for name, wanted in expected.items():
        if actual[name].shape != wanted.shape:
            return f"{name} has shape {actual[name].shape}, not {wanted.shape}"
        tolerance = next(limit for word, limit in _TOLERANCES.items() if word in name)
        error, size = np.linalg.norm(actual[name] - wanted), np.linalg.norm(wanted)
        if not error < tolerance * size:  # So NaN fails, and so does a weight that never moved.
            return f"{name} is off by {error:.3g} in {size:.3g}"
    return None
