"""From any array, list or frame to an array, and from several of them to one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rapidhmm._types import AnyArray, Data, IntArray
from rapidhmm.checks import check_shape
from rapidhmm.data import frames
from rapidhmm.data.block import Block, Categories, as_text
from rapidhmm.data.frames import Table


class RaggedError(ValueError):
    """Nested lists are not all of one length."""


def read_table(X: Data, name: str, needs_categories: bool = True) -> Table:
    """Values of any shape, in which every kind of missing value has become NaN or None."""
    if frames.is_frame(X):
        return frames.read_frame(X, name, needs_categories)
    if type(X) is np.ndarray and not X.dtype.names:
        return Table(X)
    if isinstance(X, list | tuple) and X and _is_record(X[0]):
        return _read_records(X, name)
    values = _as_array(X, name)
    if values.dtype.names and values.ndim == 1:  # NumPy's own kind of frame
        return _read_fields(X if isinstance(X, np.ndarray) else values, name)
    return Table(values, frames.labels_of_unknown(X, values))


def _read_fields(records: AnyArray, name: str) -> Table:
    labels, columns = records.dtype.names or (), []
    for label in labels:
        within = f"{name}'s column {label!r}"
        column = _as_array(records[label], within)
        check_shape(within, column, (None,), "one value in each row")
        columns.append(as_rows(column, within))
    return Table(stack(columns, axis=1), labels)


def _as_array(X: Data, name: str) -> AnyArray:
    if hasattr(X, "mask") and hasattr(X, "filled"):
        if X.dtype.kind in "cmMV":
            return np.asarray(X.data)  # to be refused for its type
        gap: Any = np.nan if X.dtype.kind in "biuf" else None
        return np.asarray(np.where(X.mask, gap, X.data))
    if isinstance(X, Mapping) or hasattr(X, "toarray"):
        advice = "its toarray()" if hasattr(X, "toarray") else "a list of its values, or a frame"
        raise ValueError(f"{name} is a {type(X).__name__}, but must be an array. Pass {advice}.")
    is_list = isinstance(X, list | tuple)
    if is_list and X and isinstance(X[0], str):
        return np.fromiter(X, object, len(X))
    try:
        array = np.asarray(X)
    except ValueError:
        raise RaggedError(f"{name} has rows of different lengths.") from None
    # NumPy would turn a NaN or a number among strings into a string.
    return np.asarray(X, dtype=object) if is_list and array.dtype.kind in "SU" else array


def read_row(row: Data, name: str) -> Table | None:
    """One row that labels its values: a mapping, a pandas series or a named tuple."""
    if _is_record(row):
        return _read_records([row], name) if row else None
    labels = frames.keys_of(row)
    return Table(read_table(row, name).values[None], tuple(labels)) if labels else None


def is_row(item: Data, name: str | None) -> bool:
    """Whether something for a model of one column, of this name, is a row and not several steps."""
    if _is_record(item):
        return True
    index = None if name is None or isinstance(item, list | tuple) else frames.index_of(item)
    return index is not None and index.dtype.kind == "O" and name in (frames.keys_of(item) or ())


def _is_record(item: Any) -> bool:
    return isinstance(item, Mapping) or (isinstance(item, tuple) and hasattr(item, "_fields"))


def _read_records(records: Sequence[Any], name: str) -> Table:
    """Rows that are mappings or named tuples, with the columns in the order of the first."""
    rows = [row._asdict() if hasattr(row, "_asdict") else row for row in records]
    labels = tuple(rows[0])
    for step, row in enumerate(rows):
        if not isinstance(row, Mapping) or row.keys() != rows[0].keys():
            raise ValueError(f"{name}[{step}] must have the labels of {name}[0], {list(labels)}.")
    values = read_table([[row[label] for label in labels] for row in rows], name).values
    if values.ndim != 2:
        raise ValueError(f"{name} holds records, so each must have one value under each label.")
    return Table(values, labels)


def as_rows(array: AnyArray, name: str) -> AnyArray:
    """One sequence, as (steps, columns)."""
    if array.ndim == 1:
        array = array[:, None]
    elif array.ndim != 2:
        raise ValueError(
            f"{name} has shape {array.shape}, but must be (steps,) or (steps, columns)."
        )
    if not array.size:
        raise ValueError(f"{name} is empty: it has shape {array.shape}.")
    if array.dtype.kind in "cmMVT":
        if array.dtype.kind == "T":  # strings of any length, which lie outside the array
            return array.astype(object)
        raise ValueError(f"{name} has the type {array.dtype}, but must hold real numbers.")
    return array


def characters(text: str) -> AnyArray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<U1")


def as_block(table: Table, rows: AnyArray, lengths: IntArray | None) -> Block:
    """A block of the rows, with what the table says about its columns."""
    block = Block(rows, lengths)
    if table.labels is not None:
        names = as_text(table.labels)
        block.is_numbered = not isinstance(table.labels[0], str) and _are_positions(names)
        block.columns = None if block.is_numbered else names
    if table.kinds:
        block.column_kinds = table.kinds
    if table.categories:
        block.categories = table.categories
    return block


def _are_positions(names: tuple[str, ...]) -> bool:
    return names == as_text(range(len(names)))


def stack(tables: Sequence[AnyArray], axis: int = 0) -> AnyArray:
    """Arrays joined. NumPy alone would turn numbers among strings into strings."""
    mixed = len({table.dtype.kind in "SU" for table in tables}) > 1
    return np.concatenate(tables, axis, dtype=object if mixed else None)


def find_order(labels: Sequence[str], wanted: Sequence[str]) -> tuple[int, ...] | None:
    """Where each wanted label is, if the labels are the same and each occurs once."""
    places = {label: place for place, label in enumerate(labels)}
    if len(places) == len(labels) == len(wanted) and places.keys() == set(wanted):
        return tuple(places[label] for label in wanted)
    return None


def join_plain_arrays(sequences: Sequence[AnyArray]) -> Block | None:
    """The usual case, with no Python per sequence. None leaves it to `join` to find the fault."""
    if len(sequences) == 1:
        return None
    try:
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        values = np.concatenate(sequences, casting="no")
    except (TypeError, ValueError):
        return None
    if not (values.ndim < 3 and values.size and lengths.all() and values.dtype.kind in "biufO"):
        return None
    return Block(values.reshape(len(values), -1), lengths)


def join(tables: list[Table], name: str, first: int) -> Block:
    """Sequences end to end, with labelled columns in the order of the first that has labels."""
    rows: list[AnyArray] = []
    model = next((table for table in tables if table.labels is not None), tables[0])
    categories = None
    for s, table in enumerate(tables, first):
        values, own = as_rows(table.values, f"{name}[{s}]"), table.categories
        if table.labels is not None and model.labels is not None and table.labels != model.labels:
            labels, wanted = as_text(table.labels), as_text(model.labels)
            if order := find_order(labels, wanted):
                values, own = values[:, order], own and tuple(own[c] for c in order)
            elif _are_positions(wanted) and not _are_positions(labels):
                model = table  # numbered columns have no names to disagree with
            elif not _are_positions(labels):
                raise ValueError(
                    f"{name}[{s}] has the columns {labels}, but earlier ones have {wanted}."
                )
        if rows and values.shape[1] != rows[0].shape[1]:
            raise ValueError(
                f"{name}[{s}] has {values.shape[1]} columns, but {name}[{first}] has "
                f"{rows[0].shape[1]}."
            )
        rows.append(values)
        categories = merged(categories, own)
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    values = rows[0] if len(rows) == 1 else stack(rows)  # one may be a memory map
    return as_block(model._replace(categories=categories), values, lengths)


def merged(earlier: Categories | None, later: Categories | None) -> Categories | None:
    """Each column's categories, with the new ones after the old."""
    if earlier is None or later is None or earlier == later:
        return earlier or later
    return tuple(
        old if new is None else tuple(dict.fromkeys((*(old or ()), *new)))
        for old, new in zip(earlier, later, strict=True)
    )
