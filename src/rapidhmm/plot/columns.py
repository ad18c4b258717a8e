"""One column of the user's data, as numbers to draw."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rapidhmm._types import AnyArray, Data, FloatArray, IntArray, Lengths
from rapidhmm.checks import as_floats, as_integers, check_choice, check_count, require
from rapidhmm.data import frames
from rapidhmm.data.block import is_missing
from rapidhmm.data.reading import read_sequences
from rapidhmm.data.tables import read_table


class Column(NamedTuple):
    values: FloatArray  # NaN where missing
    labels: AnyArray | None  # if the data holds labels, the values are positions in these
    name: str
    position: int


class Sequences(NamedTuple):
    """How the rows of some data fall into sequences."""

    lengths: IntArray
    rows: IntArray | None = None  # of each step, if a sequence's rows are not adjacent
    ids: AnyArray | None = None

    def in_step_order(self, by_row: AnyArray) -> AnyArray:
        return by_row if self.rows is None else by_row[self.rows]


def take_out_ids(X: Data, lengths: Lengths) -> tuple[Data, Sequences | None]:
    """If ids or groups tell a frame's sequences apart: the frame without them, and those."""
    listed: Any = [lengths] if isinstance(lengths, str) else lengths
    are_names = isinstance(listed, list | tuple) and listed and set(map(type, listed)) == {str}
    if frames.is_groupby(X):
        grouping, ids = frames.read_groupby(X)
        numbers = grouping.codes
    elif frames.is_frame(X) and are_names:
        grouping = frames.group_by_ids(X, listed)
        _, firsts, codes = np.unique(grouping.codes, return_index=True, return_inverse=True)
        numbers, ids = (
            np.argsort(np.argsort(firsts))[codes],
            frames.ids_at(grouping.keys, np.sort(firsts)),
        )
    else:
        return X, None
    rows = np.argsort(numbers, kind="stable") if (np.diff(numbers) < 0).any() else None
    return grouping.rows, Sequences(np.bincount(numbers), rows, ids)


def read_lengths(lengths: Lengths, n_steps: int) -> Sequences:
    return Sequences(read_sequences(np.broadcast_to(False, (n_steps, 1)), lengths).lengths)


def read_column(X: Data, lengths: Lengths, column: int | str) -> tuple[Column, Sequences]:
    """Of a frame, only that column is read: the others may hold anything."""
    X, sequences = take_out_ids(X, lengths)
    if each := frames.columns_by_label(X, "X"):
        position = _find(column, tuple(each), len(each))
        name = tuple(each)[position]
        cells = read_table(each[name], f"X's column {name!r}").values
        is_numbered = list(each) == list(map(str, range(len(each))))
        found = _as_column(cells, "" if is_numbered else name, position)
    elif frames.is_frame(X) and (
        sequences or lengths is not None or frames.index_of(X) is not None
    ):
        each_row_alone = np.ones(len(X), np.int64)  # the sequences are found apart from the values
        found = column_of(read_sequences(X, each_row_alone, symbols=True), column, X)
    else:
        data = read_sequences(X, lengths, symbols=True)
        return column_of(data, column, X), Sequences(data.lengths)
    return found, sequences or read_lengths(lengths, len(found.values))


def column_of(data: Any, column: int | str, X: Data) -> Column:
    """From ``X`` as it has been read, in the order of its rows."""
    position = _find(column, data.columns, data.n_columns)
    name = data.columns[position] if data.columns else frames.name_of(X)
    return _as_column(data.in_row_order(data.values[:, position]), name, position)


def _find(column: int | str, names: tuple[str, ...] | None, n_columns: int) -> int:
    if isinstance(column, str) and names:
        return names.index(check_choice("column", column, names))
    return check_count("column", column, 0, n_columns - 1)


def read_path(path: Data) -> tuple[IntArray, list[Any] | None]:
    """States by number, and their names if the path is from annotate, or a categorical column."""
    table = read_table((frames.columns_by_label(path, "path") or {}).get("state", path), "path")
    if table.values.ndim > 1 or not (names := table.categories and table.categories[0]):
        return as_integers("path", table.values), None
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers.get(name, -1) for name in table.values.tolist()]), list(names)


def read_probabilities(probabilities: Data) -> tuple[FloatArray, list[str] | None]:
    """(steps, states), and the states' names if it is a frame from annotate."""
    each = frames.columns_by_label(probabilities, "probabilities") or {}
    if not (labels := [label for label in each if label.startswith("p_")]):
        return as_floats("probabilities", read_table(probabilities, "probabilities").values), None
    columns = [as_floats(label, read_table(each[label], label).values) for label in labels]
    names = [label.removeprefix("p_") for label in labels]
    return np.column_stack(columns), None if all(map(str.isdecimal, names)) else names


def _as_column(cells: AnyArray, name: Any, position: int) -> Column:
    labels = None
    present = ~is_missing(cells)
    values = np.full(len(cells), np.nan)
    if cells.dtype.kind in "SUO" and any(isinstance(cell, str | bytes) for cell in cells):
        kept = cells[present]
        labels, values[present] = np.unique(
            np.array(kept.tolist()) if kept.dtype == object else kept, return_inverse=True
        )
    else:
        values[present] = cells[present]
        require("X", values, ~np.isinf(values), "finite, or NaN if it is missing")
    return Column(values, labels, "" if name is None else str(name), position)
