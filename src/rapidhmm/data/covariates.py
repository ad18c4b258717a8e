"""From columns of covariates to a design matrix, in which a factor has indicator columns."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from rapidhmm import _core
from rapidhmm._types import AnyArray, FloatArray, IntArray
from rapidhmm.checks import check_shape, require
from rapidhmm.data.block import Block, is_missing, is_missing_value

MAX_COVARIATE = 1e100  # so that no predictor overflows, and no square
MAX_LEVELS = 1024
FAR = 30.0  # usual distances from a column's median
_SAMPLE_ROWS = 2048
_NUMERAL = re.compile(r"\s*[-+]?\d[\d.,]*([eE][-+]?\d+)?\s*")
_MIN_NUMERALS = 10  # fewer may well be a factor's codes
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_LABELS_AT_ONCE = 1 << 16
_UNKNOWN, _MISSING = -1, -2


class Covariates:
    """The coding of some columns. A factor has an indicator for each level but its first.

    ``levels`` is a model's attribute ``name``: for each column its levels, or None for numbers.
    """

    def __init__(self, count: int, levels: AnyArray | None = None, name: str = "levels_") -> None:
        self.name, self.levels = name, _read_levels(count, levels, name)
        self.sizes = [1 if own is None else len(own) - 1 for own in self.levels]
        self.width = sum(self.sizes)
        self.has_factors = any(self.levels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Covariates) and self.levels == other.levels

    def __hash__(self) -> int:
        return hash(self.levels)

    @cached_property
    def sources(self) -> IntArray | None:
        """The column that each of the design's comes from, if there are factors."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes) if self.has_factors else None

    def labels(self, columns: Sequence[Any]) -> list[Any]:
        """A label for each of the design's columns."""
        return [
            label
            for column, own in zip(columns, self.levels, strict=False)
            for label in ([column] if own is None else [f"{column}[{v}]" for v in own[1:]])
        ]

    def matrix(self, block: Block) -> FloatArray:
        """The design of a block's first columns, then any others. NaN marks a missing value."""
        if not self.has_factors:
            return block.rows
        parts = []
        for column in range(block.n_columns):
            own = block.select((column,))
            if column >= len(self.levels) or (levels := self.levels[column]) is None:
                parts.append(own.rows)
                continue
            codes = level_numbers(own, levels, self.name)
            parts.append(np.where(codes < 0, np.nan, codes == np.arange(1, len(levels))))
        return np.hstack(parts)

    def read(self, block: Block, positions: tuple[int, ...]) -> FloatArray:
        """`matrix`, of some of a block's columns."""
        if self.has_factors:
            return self.matrix(block.select(positions))
        return columns_of(block, positions)

    def coded(self, block: Block) -> Block:
        """A block of `matrix`, whose messages still name the user's cells."""
        if not self.has_factors:
            return block
        sizes = self.sizes + [1] * (block.n_columns - len(self.sizes))
        coded = block.select(tuple(np.repeat(np.arange(len(sizes)), sizes).tolist()))
        coded.values, coded.categories, coded.surroundings = self.matrix(block), None, None
        return coded

    def checked_centres(self, centres: AnyArray | None, name: str) -> FloatArray:
        """One for each of the design's columns. By default they are zero."""
        centres = np.zeros(self.width) if centres is None else np.array(centres, float, ndmin=1)
        check_shape(name, centres, (self.width,), "one value per covariate")
        require(name, centres, abs(centres) < MAX_COVARIATE, f"below {MAX_COVARIATE:g} in size")
        return centres

    def locate(self, data: Block) -> tuple[FloatArray, FloatArray]:
        """Of `coded` data: the medians, but 0 for indicators, and the (2, width) limits of `FAR`.

        A column's usual distance is the median of those from its median that are not zero.
        """
        data = rows_to_locate(data)
        rows = data.rows
        is_number = np.repeat([own is None for own in self.levels], self.sizes).astype(bool)
        centres, reach = np.zeros(self.width), np.full(self.width, 1e300)
        for column in np.flatnonzero(is_number):
            if not len(known := np.sort(rows[:, column][abs(rows[:, column]) < MAX_COVARIATE])):
                continue
            centres[column] = (known[len(known) // 2] + known[(len(known) - 1) // 2]) / 2
            if len(gaps := np.sort(abs(known - centres[column])[known != centres[column]])):
                if gaps[-1] < 1 / MAX_COVARIATE:
                    raise ValueError(
                        f"the covariate at {data.place(0, int(column))} varies by less than "
                        f"{1 / MAX_COVARIATE:g}. Rescale it."
                    )
                reach[column] = FAR * gaps[(len(gaps) - 1) // 2]
        return centres, np.array([centres - reach, centres + reach])


def rows_to_locate(data: Block) -> Block:
    """As many as `Covariates.locate` reads, from all over the data."""
    if len(data) <= _SAMPLE_ROWS:
        return data
    steps = (np.arange(_SAMPLE_ROWS) * _GOLDEN_RATIO % 1 * len(data)).astype(np.int64)
    return data.take(np.sort(steps), np.ones_like(steps), np.zeros_like(steps))


def columns_of(block: Block, positions: tuple[int, ...]) -> FloatArray:
    """Some columns as numbers, although others may hold labels."""
    if block.values.dtype.kind in "biuf":
        return block.rows[:, positions]
    return block.select(positions).rows if positions else np.empty((len(block), 0))


def with_columns(block: Block, positions: Sequence[int], values: AnyArray) -> AnyArray:
    """A copy of a block's values, with some columns replaced."""
    are_numbers = block.values.dtype.kind in "biuf" and values.dtype.kind in "biuf"
    rows = np.array(block.values, np.float64 if are_numbers else object, order="C")
    rows[:, positions] = values
    return rows


def level_numbers(block: Block, levels: tuple[Any, ...], name: str) -> IntArray:
    """(steps, 1): each value's place among the levels, or a negative number if it is missing."""
    column, places = block.values[:, 0], {level: n for n, level in enumerate(levels)}
    try:
        numbers = _core.look_up(places, column.tolist(), _UNKNOWN)
    except TypeError:  # a value that cannot be hashed
        numbers = np.array([places.get(v, _UNKNOWN) if v.__hash__ else _UNKNOWN for v in column])
    if len(others := np.flatnonzero(numbers < 0)):
        numbers[others[is_missing(column[others])]] = _MISSING
        known = f"one of the levels in {name}, {reprlib.repr(list(levels))}"
        block.require((numbers != _UNKNOWN)[:, None], known)
    return numbers[:, None]


def find_levels(data: Block, has_slopes: bool, name: str) -> AnyArray | None:
    """The levels that occur in each column of strings or categories. None if there is no such.

    Slopes that came without levels are for numbers, which categories may be.
    """
    if data.values.dtype.kind in "biuf" and (has_slopes or not data.categories):
        return None
    found = [levels_of(data, column, only_strings=has_slopes) for column in range(data.n_columns)]
    if not any(found):
        return None
    for column, levels in enumerate(found):
        if levels and not (data.categories and data.categories[column]):
            _refuse_numbers_left_as_text(data.select((column,)), levels, name)
    if has_slopes:
        raise ValueError(
            f"the covariate at {data.place(0, list(map(bool, found)).index(True))} is a factor, "
            f"but the model's slopes do not say for which levels. Assign {name} too."
        )
    return np.fromiter(found, object, len(found))


def _refuse_numbers_left_as_text(column: Block, levels: tuple[Any, ...], name: str) -> None:
    """One cell such as "." or "1,5" makes a reader of CSV files keep the whole column as text."""
    n_numerals = sum(bool(_NUMERAL.fullmatch(str(level))) for level in levels)
    if n_numerals < max(_MIN_NUMERALS, len(levels) / 2):
        return
    if not (strays := {level for level in levels if not _is_number(level)}):
        return
    column.require(
        np.array([[cell not in strays] for cell in column.values[:, 0].tolist()]),
        "a number, since its column looks like numbers that were read as text. Convert the column, "
        f"or if it is a factor, make it categorical or assign {name}",
    )


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def levels_of(
    data: Block, column: int, *, only_strings: bool = False, may_be_numbers: bool = False
) -> tuple[Any, ...] | None:
    """A column's distinct labels, in the order of its categories or else sorted."""
    values = data.values[:, column]
    order = None if only_strings else data.categories and data.categories[column]
    seen: set[Any] = set()
    for start in range(0, len(values), _LABELS_AT_ONCE):
        some = values[start : start + _LABELS_AT_ONCE]
        labels = some[~is_missing(some)].tolist()
        is_text = all(issubclass(kind, str | bytes) for kind in set(map(type, labels)))
        if not (is_text or order or may_be_numbers):
            return None  # reading it as numbers will name any string among them
        seen.update(labels)
        if len(seen) > MAX_LEVELS:
            raise ValueError(
                f"the column of {data.place(0, column)} has more than {MAX_LEVELS} levels."
                + (" If they are numbers, convert the column." if is_text else "")
            )
    listed = [level for level in order or () if level in seen]
    return (*listed, *sorted(seen.difference(listed), key=_sorting_key)) or None


def _sorting_key(label: Any) -> tuple[bool, Any]:
    return (False, label) if isinstance(label, Real) else (True, str(label))


def _read_levels(count: int, given: AnyArray | None, name: str) -> tuple[Any, ...]:
    if given is None:
        return (None,) * count
    entries = given.tolist() if given.ndim else []
    if len(entries) != count or not all(isinstance(e, list | tuple | None) for e in entries):
        raise ValueError(
            f"{name} is {reprlib.repr(given.tolist())}, but must have an entry for each of the "
            f"{count} covariates: a list of its levels, or None if it holds numbers."
        )
    for number, entry in enumerate(entries):
        if entry is not None and not (
            0 < len(entry) <= MAX_LEVELS
            and all(level.__hash__ and not is_missing_value(level) for level in entry)
            and len(set(entry)) == len(entry)
        ):
            raise ValueError(
                f"{name}[{number}] is {reprlib.repr(entry)}, but must have from 1 to {MAX_LEVELS} "
                "different labels."
            )
    return tuple(entry and tuple(entry) for entry in entries)
