"""Arguments that go with X: an entry for each of its rows, or for each of its sequences."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from rapidhmm import _core
from rapidhmm._types import AnyArray, BoolArray, Data, FloatArray, IntArray
from rapidhmm.checks import as_floats, as_integers, check_shape, require
from rapidhmm.data import frames
from rapidhmm.data.block import Block, as_text, is_missing
from rapidhmm.data.tables import find_order, join_plain_arrays, read_row, read_table, stack

_MIN_WEIGHT = 1e-30
_MAX_CONVERTED_LABELS = 1 << 20  # more keep their own integer type
_UNKNOWN, _NO_NAME = -1, -2


def read_state_names(setting: Any, n_states: int) -> tuple[str, ...] | None:
    """The ``state_names`` setting, checked."""
    if setting is None:
        return None
    is_list = _is_sequence(setting) and not isinstance(setting, Set | Mapping | Iterator)
    names = read_table(setting, "state_names").values.tolist() if is_list else [None]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(
            f"state_names is {reprlib.repr(setting)}, but must be a list of different strings."
        )
    if len(names) != n_states:
        raise ValueError(f"state_names has {len(names)} names, but there are {n_states} states.")
    return tuple(map(str, names))


def read_states(
    states: Data, data: Block, n_states: int, names: Sequence[str] | None = None
) -> IntArray:
    """One state per step, -1 where unknown. The user's may be names, and missing if unknown."""
    return _read_states("states", states, data, n_states, names, _UNKNOWN)


def read_path(path: Data, data: Block, n_states: int, names: Sequence[str] | None) -> IntArray:
    """`read_states`, with none unknown."""
    return np.asarray(_read_states("path", path, data, n_states, names, 0), np.int64)


def _read_states(
    name: str, states: Data, data: Block, n_states: int, names: Sequence[str] | None, least: int
) -> IntArray:
    sizes = None
    if isinstance(states, list | tuple) and states and _is_sequence(states[0]):
        labels, sizes = _join(name, states)
        if (sizes == 1).all() and len(sizes) == len(data):  # a column, as nested lists
            sizes = None
        elif not np.array_equal(sizes, data.lengths):
            raise ValueError(
                f"{name} has one array per sequence, but not of the sequences' lengths."
            )
    else:
        frames.require_same_order(states, data.index, name)
        labels = _without_extra_axes(read_table(states, name).values, data)
    check_shape(name, labels, (len(data),), "one state per step")
    numbers = as_state_numbers(name, labels, names)
    if int(numbers.min()) < least or int(numbers.max()) >= n_states:
        what = f"a state from 0 to {n_states - 1}" + (", or -1 if unknown" if least else "")
        require(name, labels, (numbers >= least) & (numbers < n_states), what)
    return numbers if sizes is not None else data.in_step_order(numbers)


def _is_sequence(item: Any) -> bool:
    return np.iterable(item) and not isinstance(item, str)


def _without_extra_axes(labels: AnyArray, data: Block) -> AnyArray:
    """A column, or a row for each of some sequences of one length, as one dimension."""
    if labels.ndim < 2 or labels.shape == (len(data), 1):
        return labels.reshape(-1) if labels.ndim else labels
    is_by_sequence = len(labels) == len(data.lengths) and (data.lengths == labels.shape[1]).all()
    return labels.reshape(-1) if is_by_sequence and data.user_rows is None else labels


def _join(name: str, parts: Sequence[Data]) -> tuple[AnyArray, IntArray]:
    joined = join_plain_arrays(parts) if set(map(type, parts)) == {np.ndarray} else None
    if joined is not None and joined.n_columns == 1:
        return joined.values[:, 0], joined.lengths
    arrays = [read_table(part, f"{name}[{s}]").values for s, part in enumerate(parts)]
    for s, array in enumerate(arrays):
        if array.shape[1:] != (1,):
            check_shape(f"{name}[{s}]", array, (None,), "one state per step")
    return stack([array.reshape(-1) for array in arrays]), np.array(list(map(len, arrays)))


def as_state_numbers(name: str, labels: AnyArray, names: Sequence[str] | None) -> IntArray:
    """Whole numbers for states given by number or by name, and -1 for missing ones."""
    if labels.dtype.kind in "iu" and len(labels) > _MAX_CONVERTED_LABELS:
        return labels
    if labels.dtype.kind in "OUT":
        labels = _without_names(name, labels.astype(object, copy=False), names)
    if labels.dtype.kind in "fO":
        labels = np.where(is_missing(labels), _UNKNOWN, labels)
    return as_integers(name, labels)


def _without_names(name: str, labels: AnyArray, names: Sequence[str] | None) -> AnyArray:
    known = {label: number for number, label in enumerate(names or ())}
    try:
        numbers = _core.look_up(known, labels.tolist(), _NO_NAME)
    except TypeError:
        raise ValueError(f"{name} must hold one state for each step, and no lists.") from None
    others = np.flatnonzero(numbers == _NO_NAME)
    for step in others:
        if isinstance(labels[step], str):
            cause = (
                f"is not one of state_names, {reprlib.repr(list(names))}"
                if names
                else "is not a number. To use names, list them in the model's state_names"
            )
            raise ValueError(f"{name}[{step}] is {labels[step]!r}, which {cause}.")
    if not len(others):
        return numbers
    mixed = numbers.astype(object)
    mixed[others] = labels[others]
    return mixed


def read_forbidden(
    forbidden: Data, data: Block, n_states: int, names: Sequence[str] | None
) -> BoolArray:
    """(steps, states). A frame's columns are matched to the states' names or numbers."""
    frames.require_same_order(forbidden, data.index, "forbidden")
    table = read_table(forbidden, "forbidden")
    mask = table.values if table.values.dtype == bool else as_floats("forbidden", table.values)
    check_shape("forbidden", mask, (len(data), n_states), "steps by states")
    if mask.dtype != bool:
        require("forbidden", mask, (mask == 0) | (mask == 1), "true or false")
    if table.labels is not None:
        labels = as_text(table.labels)
        order = find_order(labels, names or ()) or find_order(labels, as_text(range(n_states)))
        if order is None and names:
            raise ValueError(
                f"forbidden has the columns {list(labels)}, but state_names is {list(names)}."
            )
        mask = mask if order is None else mask[:, order]
    return data.in_step_order(mask.astype(np.bool_, copy=False))


def read_by_sequence(argument: Data, data: Block, name: str) -> Any:
    """An entry for each sequence. A dict or a pandas series is matched to the sequences' ids."""
    keys = frames.keys_of(argument)
    if keys is None or data.ids is None:
        if len(data.lengths) < len(data):  # X may be a series with a sequence in each cell
            frames.require_same_order(argument, data.index, name)
        return argument
    if len(keys) == len(data) > len(data.ids) and _has_index(argument, data.index):
        raise ValueError(
            f"{name} has an entry for each row of X, but must have one for each sequence, as "
            'from frame.groupby("id")["column"].first().'
        )
    values = list(argument.values()) if isinstance(argument, Mapping) else list(argument)
    by_id, ids = dict(zip(keys, values, strict=True)), data.ids.tolist()
    if len(by_id) == len(keys) and all(map(by_id.__contains__, ids)):
        return [by_id[own] for own in ids]
    if not isinstance(argument, Mapping) and (len(keys) != len(ids) or keys == [*range(len(ids))]):
        return argument  # its index is no list of ids
    absent = next(own for own in ids if own not in by_id)
    raise ValueError(f"{name} has no entry for the id {absent!r}.")


def _has_index(argument: Data, index: Any) -> bool:
    """Whether a series is labelled as X's rows are, whose numbers could pass for the ids."""
    own = None if isinstance(argument, Mapping) else frames.index_of(argument)
    return own is not None and own.equals(index) and own.names == index.names


def read_weights(sample_weight: Data, data: Block) -> FloatArray:
    name = "sample_weight"
    weights = as_floats(name, read_table(read_by_sequence(sample_weight, data, name), name).values)
    check_shape(name, weights, data.lengths.shape, "one weight per sequence")
    require(name, weights, (weights >= 0) & (weights < 1e100), "finite and not negative")
    if not weights.any():
        raise ValueError("sample_weight is zero for every sequence, so there is nothing to fit.")
    if weights.max() < _MIN_WEIGHT:
        raise ValueError(
            f"sample_weight is at most {weights.max():g}, but its largest value must be at least "
            f"{_MIN_WEIGHT:g}. Scale it up."
        )
    return weights.copy()


def read_columns(argument: Data, wanted: Sequence[int | str], name: str) -> tuple[AnyArray, bool]:
    """(rows, wanted) values of some of X's columns, and whether they were found by label.

    ``wanted`` has their names or, if they have none, their positions in X. Without labels, the
    argument holds just these columns, in this order.
    """
    labels, columns = as_text(wanted), frames.columns_by_label(argument, name)
    if columns is None:
        row = read_row(argument, name)
        # A series holds one column by row, or several by label.
        is_named = row and isinstance(wanted[0], str) and wanted[0] in (row.labels or ())
        row = row if is_named or len(wanted) > 1 else None
        table = row or read_table(argument, name)
        if table.labels is None:
            return _as_columns(table.values, len(wanted)), False
        columns = dict(zip(as_text(table.labels), table.values.T, strict=True))
    absent = [label for label in wanted if str(label) not in columns]
    if absent and (isinstance(argument, Mapping) or _can_match(tuple(columns), wanted)):
        raise ValueError(f"{name} has no column {absent[0]!r}.")
    each = [
        np.atleast_1d(read_table(columns[label], f"{name}'s column {label!r}").values)
        for label in (columns if absent else labels)
    ]
    if len(sizes := set(map(len, each))) != 1:
        raise ValueError(f"{name} has columns of different lengths, {sorted(sizes)}.")
    return stack([_as_columns(column, 1) for column in each], axis=1), not absent


def _can_match(labels: tuple[str, ...], wanted: Sequence[int | str]) -> bool:
    """Whether a table's labels are of the kind that the model knows its columns by."""
    if labels == as_text(range(len(labels))):  # as a frame numbers the columns of an array
        return False
    return isinstance(wanted[0], str) or all(map(str.isdecimal, labels))


def _as_columns(values: AnyArray, n_columns: int) -> AnyArray:
    """One dimension is one column, or else one row."""
    return values if values.ndim > 1 else values.reshape((-1, 1) if n_columns == 1 else (1, -1))
