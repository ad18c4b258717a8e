"""Time stamps that are dates or durations, as numbers of some unit since 1970."""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rapidhmm._types import Data
from rapidhmm.data import frames
from rapidhmm.data.block import Block

_DAY = 86400.0
SECONDS = {
    "milliseconds": 1e-3,
    "seconds": 1.0,
    "minutes": 60.0,
    "hours": 3600.0,
    "days": _DAY,
    "weeks": 7 * _DAY,
    "months": 365.25 / 12 * _DAY,
    "years": 365.25 * _DAY,
}
_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


class Dates(NamedTuple):
    """The column of a model's time stamps, and the length of its unit if it has one."""

    column: int | str
    seconds: float | None

    def among(self, names: Sequence[str] | None) -> tuple[int | str, float | None]:
        """As a plain tuple, by name if the columns have names."""
        by_name = names and not isinstance(self.column, str) and self.column < len(names)
        return names[int(self.column)] if names and by_name else self.column, self.seconds


def without_dates(X: Data, dates: tuple[int | str, float | None] | None) -> Data:
    """A frame, or a dict of columns, whose time stamps are numbers. Anything else is left alone."""
    if dates is None:
        return X
    column, seconds = dates
    if isinstance(X, Mapping):
        return {k: as_times(v, seconds) if str(k) == str(column) else v for k, v in X.items()}
    return (
        frames.with_times_in_units(X, column, lambda: _unit(seconds)) if frames.is_frame(X) else X
    )


def as_times(values: Any, seconds: float | None) -> Any:
    """One or more time stamps, as numbers if they are dates or durations."""
    if frames.is_frame(values):
        return frames.with_times_in_units(values, None, lambda: _unit(seconds))
    array = np.asarray(values)
    if array.dtype.kind == "m" and array.dtype in ("m8[Y]", "m8[M]"):  # not divisible by a second
        return array.astype("m8[M]") / np.timedelta64(1, "M") * SECONDS["months"] / _unit(seconds)
    if array.dtype.kind in "mM":
        spans = array - np.datetime64(0, "s") if array.dtype.kind == "M" else array
        return spans / np.timedelta64(1, "s") / _unit(seconds)
    if array.dtype != object or not any(issubclass(t, _TYPES) for t in set(map(type, array.flat))):
        return values
    return np.vectorize(lambda value: _as_time(value, seconds), [object])(array)


def as_gaps(values: Any, seconds: float | None) -> Any:
    """`as_times`, for lengths of time."""
    if any(isinstance(v, datetime.date | np.datetime64) for v in np.ravel(np.asarray(values))[:1]):
        raise ValueError("time is a date, but must be a length of time. Subtract the date before.")
    return as_times(values, seconds)


def with_times_as_numbers(block: Block, seconds: float | None) -> Block:
    """A block whose last column has numbers in place of any dates that it holds as objects."""
    if block.values.dtype != object:
        return block
    converted = block.copy()
    converted.values = block.values.copy()
    converted.values[:, -1] = as_times(block.values[:, -1], seconds)
    return converted


def _as_time(value: Any, seconds: float | None) -> Any:
    if not isinstance(value, _TYPES):
        return value
    if value != value:
        return np.nan
    if isinstance(value, datetime.datetime):  # one with no zone is read as UTC, as frames read it
        value = value if value.tzinfo else value.replace(tzinfo=datetime.UTC)
        return value.timestamp() / _unit(seconds)
    as_numpy = (
        np.timedelta64 if isinstance(value, datetime.timedelta | np.timedelta64) else np.datetime64
    )
    return float(as_times(as_numpy(value), seconds))


def _unit(seconds: float | None) -> float:
    if seconds is None:
        raise ValueError(
            "The time stamps are dates or durations, so the model needs a time_unit for its rates, "
            'such as time_unit="days".'
        )
    return seconds
