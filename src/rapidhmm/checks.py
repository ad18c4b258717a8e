"""Checks on arguments and parameters, with messages that say what is wrong and where."""

import reprlib
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from rapidhmm import _core
from rapidhmm._types import AnyArray, BoolArray, FloatArray, Generator, IntArray, Seed

# As loose as hmmlearn's, so that probabilities typed to five places or held as float32 pass.
SUM_TOLERANCE = 1.001e-5


def as_array(value: Any) -> AnyArray:
    """With NaN for masked entries, of which `numpy.asarray` would give the hidden values."""
    if type(value) is not np.ndarray and hasattr(value, "filled") and np.ma.is_masked(value):
        return np.where(value.mask, np.nan, value.data)
    return np.asarray(value)


def as_floats(name: str, value: Any) -> FloatArray:
    """A float64 array, which is the argument itself where possible."""
    try:
        array = as_array(value)
        if array.dtype.kind in "biufO":
            return array.astype(np.float64, copy=False)
        cause = f"its type is {array.dtype}"
    except (TypeError, ValueError, OverflowError) as error:
        cause = str(error).rstrip(".")
    raise ValueError(f"{name} must be an array of real numbers, but {cause}.")


def as_integers(name: str, value: Any) -> IntArray:
    """A one-dimensional int64 array. Whole numbers held as floats will do."""
    if not (isinstance(value, np.ndarray) and np.can_cast(value.dtype, np.int64)):
        value = as_floats(name, value)
        require(name, value, (value == np.floor(value)) & (abs(value) < 2**62), "a whole number")
    if value.ndim != 1:
        raise ValueError(f"{name} must have one dimension, but has shape {value.shape}.")
    integers = np.ascontiguousarray(value, np.int64)
    return integers if integers.flags.aligned else integers.copy()


def first_place(where: BoolArray) -> tuple[int, ...]:
    """The index of the first true entry."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(where), np.shape(where)))


def describe_entry(name: str, place: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, place))}]" if place else name


def require(name: str, array: AnyArray, valid: BoolArray, what: str) -> None:
    """Refuse the first entry that is not valid. ``what`` completes "must be"."""
    if np.count_nonzero(valid) < valid.size:  # quicker than all() on a few values
        place = first_place(~valid)
        raise ValueError(f"{describe_entry(name, place)} is {array[place]}, but must be {what}.")


def check_shape(name: str, array: AnyArray, shape: tuple[int | None, ...], axes: str) -> None:
    """Check a shape, in which None allows any size but zero. ``axes`` says what each counts."""
    if array.shape != shape and (
        array.ndim != len(shape) or array.size == 0 or not all(map(_fits, array.shape, shape))
    ):
        wanted = str(shape).replace("None", "any")
        raise ValueError(f"{name} has shape {array.shape}, but must have {wanted}: {axes}.")


def _fits(size: int, wanted: int | None) -> bool:
    return wanted is None or size == wanted


def check_finite(name: str, array: FloatArray) -> None:
    require(name, array, np.isfinite(array), "finite")


def check_distributions(name: str, array: FloatArray) -> None:
    """Check that the last axis holds probabilities that sum to 1."""
    if _core.rows_sum_to_one(
        np.ascontiguousarray(array).reshape(-1, array.shape[-1]), SUM_TOLERANCE
    ):
        return
    require(name, array, array >= 0, "a probability")
    with np.errstate(over="ignore"):
        sums = array.sum(axis=-1)
    wrong = abs(sums - 1) > SUM_TOLERANCE
    if wrong.any():
        place = first_place(wrong)
        row = f" row {', '.join(map(str, place))}" if place else ""
        raise ValueError(f"{name}{row} sums to {sums[place]:.8g}, not 1.")


def as_prior(name: str, value: Any, shape: tuple[int, ...], least: float = 0) -> FloatArray:
    """A prior's finite values, at least ``least``, broadcast to the shape of what it is for."""
    array = as_floats(name, value)
    check_finite(name, array)
    require(name, array, array >= least, f"at least {least:g}")
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {array.shape}, but must be a number or fit the shape {shape}."
        ) from None


def check_count(name: str, value: Any, least: int = 1, most: float = np.inf) -> int:
    if type(value) is not int and (not isinstance(value, Integral) or isinstance(value, bool)):
        raise ValueError(f"{name} must be a whole number, not {value!r}.")
    value = int(value)
    if not least <= value <= most:
        limit = f"at least {least}" if value < least else f"at most {most}"
        raise ValueError(f"{name} is {value}, but must be {limit}.")
    return int(value)


def check_number(name: str, value: Any, least: float = -np.inf) -> float:
    if not isinstance(value, Real) or not least <= float(value):
        limit = f" of at least {least:g}" if least > -np.inf else ""
        raise ValueError(f"{name} must be a number{limit}, not {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"{name} is {reprlib.repr(value)}, but must be one of {', '.join(map(repr, choices))}."
        )
    return value


def is_users(cls: type) -> bool:
    """Whether a class was written outside this library."""
    return not cls.__module__.startswith("rapidhmm.")


def as_generator(random_state: Seed) -> Generator:
    """A generator for any form of ``random_state``. None draws a seed from NumPy's global state."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is None or isinstance(random_state, np.random.RandomState):
        seed = int((random_state or np.random).randint(2**63, dtype=np.int64))
    else:
        seed = check_count("random_state", random_state, least=0)
    return np.random.default_rng(seed)


def name_columns(columns: Sequence[Any]) -> str:
    names = [repr(str(c)) if isinstance(c, str) else str(c) for c in columns]
    if len(names) == 1:
        return f"column {names[0]}"
    return f"columns {', '.join(names if len(names) < 6 else [*names[:3], '...', names[-1]])}"
