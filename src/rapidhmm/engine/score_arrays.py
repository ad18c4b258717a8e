"""Arrays of log scores that users bring, which are converted only a block at a time."""

from typing import Any

import numpy as np

from rapidhmm import _core
from rapidhmm._types import AnyArray, BoolArray, FloatArray
from rapidhmm.checks import as_array, as_floats, check_shape, require

VALID_SCORE = f"-inf or a number up to {_core.MAX_SCORE:g}"


def as_scores(name: str, value: Any) -> AnyArray:
    """An array of floats, which keeps the type and the layout that it has."""
    try:
        scores = as_array(value)
    except (TypeError, ValueError):
        return as_floats(name, value)
    return scores if scores.dtype.kind == "f" else as_floats(name, value)


def as_score_rows(name: str, value: Any, axes: str) -> AnyArray:
    rows = as_scores(name, value)
    check_shape(name, rows, (None, None), axes)
    return rows


def check_scores(name: str, scores: AnyArray, used: BoolArray | None = None) -> None:
    """Refuse the first value that is not a score, of all or of those that are ``used``."""
    valid = scores <= np.float64(_core.MAX_SCORE)
    require(name, scores, valid if used is None else valid | ~used, VALID_SCORE)


def in_kernel_precision(scores: AnyArray) -> AnyArray:
    """As float32 or float64, for the kernels that read either in any layout."""
    if scores.dtype in (np.float32, np.float64) and scores.flags.aligned:
        return scores
    with np.errstate(all="ignore"):
        return scores.astype(np.float32 if scores.itemsize <= 4 else np.float64)


def for_kernels(array: AnyArray) -> FloatArray:
    floats = np.ascontiguousarray(array, np.float64)
    return floats if floats.flags.aligned else floats.copy()
