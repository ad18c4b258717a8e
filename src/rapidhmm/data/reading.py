"""Reading the forms in which users pass sequences. docs/data.md lists them.

A form that can mean only one thing is read. One that can mean two is refused, with both spellings.
"""

from array import array as PlainArray
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from rapidhmm import _core
from rapidhmm._types import AnyArray, Data, IntArray, Lengths
from rapidhmm.checks import as_integers, require
from rapidhmm.data import frames
from rapidhmm.data.block import Block, as_text
from rapidhmm.data.frames import Grouping, Table
from rapidhmm.data.tables import (
    RaggedError,
    as_block,
    as_rows,
    characters,
    find_order,
    join,
    join_plain_arrays,
    read_table,
    stack,
)
from rapidhmm.data.times import without_dates

_INT64 = np.dtype(np.int64)
_MAX_JOINED_BYTES = 1 << 26  # of memory maps
_MIN_SERIES_STEPS = 5  # a shorter row is a row, and no series laid the wrong way
_MIN_READ_CHARACTERS = 10  # in the mean. Words and names are shorter, or recur
_SAVED_ROW_NUMBERS = ("Unnamed: 0", "")  # how pandas and polars name a CSV column with no heading
_IN_MEMORY = (list, tuple, str, bytes, bytearray, memoryview, range, deque, PlainArray, set, Block)
_ARRAY_MARKS = ("__array__", "__array_interface__", "toarray")


class Expected(NamedTuple):
    """What a caller knows of the data, which settles forms that could mean two things."""

    symbols: bool = False  # a 1-D item of a list is a sequence, and so is a string
    n_columns: int | None = None  # of a fitted model
    characters: bool = False  # whether all of a fitted model's labels are single characters
    names: tuple[str, ...] | None = None  # of a model's columns, to which a frame's are matched
    dates: tuple[int | str, float | None] | None = None  # a plain `Dates`, for a column of times


def read_sequences(
    X: Data, lengths: Lengths, symbols: bool | Expected = False, *, method: str | None = None
) -> Block:
    """Read ``X, lengths``. ``method`` names a caller that takes only one sequence.

    Only shapes are checked here. Values are checked block by block, as they are used.
    """
    if type(X) is np.ndarray and X.ndim < 3 and X.dtype.kind in "biuf":
        rows = as_rows(X, "X")
        return Block(rows, None if lengths is None else read_lengths(lengths, len(rows), "X"))
    expected = symbols if isinstance(symbols, Expected) else Expected(symbols)
    block = _read_any_form(X, lengths, expected, method)
    if block.index is not None and not isinstance(X, Block):
        frames.require_oldest_first(block.index, block.lengths, block.user_rows)
    elif isinstance(X, list | tuple) and frames.is_frame(X[0]):
        frames.require_oldest_first(frames.index_of(X[0]), block.lengths[:1])
    if method is not None and len(block.lengths) > 1:
        raise ValueError(f"X holds {len(block.lengths)} sequences, but {method} takes one.")
    return match_columns(block, expected) if block.columns or block.is_numbered else block


def match_columns(block: Block, expected: Expected) -> Block:
    """Labelled columns in the model's order. Those of a model without names are numbered."""
    labels, names = block.labels, expected.names
    if labels is None or labels == names or (names is None and expected.n_columns is None):
        return block
    own = names or as_text(range(len(labels)))
    if labels != own and (order := find_order(labels, own)):
        block = block.select(order)
        block.columns, block.is_numbered = names, names is None
    elif names and block.columns:
        extra = [label for label in labels if label not in names]
        advice = f" Leave out {extra}, or name a column of ids as lengths."
        raise ValueError(
            f"X has the columns {list(labels)}, but the model takes {list(names)}."
            + (advice if extra and set(names) <= set(labels) else "")
        )
    return block


def _read_any_form(X: Data, lengths: Lengths, expected: Expected, method: str | None) -> Block:
    if type(X) is np.ndarray:
        return _read_array(read_table(X, "X"), lengths, expected)
    if frames.is_frame(X):
        return _read_frame(X, lengths, expected, method)
    if isinstance(X, Block):  # from a model that has read the data for other models
        return X.copy()
    if isinstance(X, list | tuple) and X:
        return _read_list(X, lengths, expected)
    if expected.symbols and isinstance(X, str):
        block = _end_to_end(Table(characters(X)), lengths)
        block.is_text = True
        return block
    if is_collection(X):
        raise ValueError(
            f"X is a {type(X).__name__}, which only fit, e_step, score, score_sequences, decode "
            "and predict read a part at a time. Pass an array, or a list of sequences."
        )
    return _read_array(read_table(X, "X"), lengths, expected)


def _read_frame(X: Data, lengths: Lengths, expected: Expected, method: str | None) -> Block:
    if frames.is_groupby(X):
        _require_no_lengths(lengths, "a groupby")
        return _read_groups(*frames.read_groupby(X), expected)
    if ids := _id_names(lengths, X):
        return read_long_table(X, ids, expected)
    X = without_dates(X, expected.dates)
    table, index = frames.read_frame(X, "X", expected.n_columns is None), frames.index_of(X)
    if _holds_sequences(table.values, expected):  # the index then labels them, and not the steps
        return _read_list(table.values.tolist(), lengths, expected)
    if lengths is None:
        frames.require_flat_index(index, method)
    block = _end_to_end(table, lengths)
    block.index = index
    return block


def _id_names(lengths: Lengths, X: Data) -> Sequence[str] | None:
    """The columns that ``lengths`` names. A string for each row is labels, passed by mistake."""
    if isinstance(lengths, str):
        return [lengths]
    is_short_list = isinstance(lengths, list | tuple) and 0 < len(lengths) < max(len(X), 4)
    names: Any = lengths
    return names if is_short_list and all(isinstance(name, str) for name in names) else None


def read_long_table(X: Data, ids: Sequence[Any], expected: Expected) -> Block:
    """A frame in which some columns, or levels of the index, tell the sequences apart."""
    return _read_groups(frames.group_by_ids(X, ids), None, expected)


def _read_groups(grouping: Grouping, ids: AnyArray | None, expected: Expected) -> Block:
    """Gather each sequence's rows, and remember where they were."""
    table = frames.read_frame(without_dates(grouping.rows, expected.dates), "X")
    rows = as_rows(table.values, "X")
    lengths, order = _core.group_rows(np.ascontiguousarray(grouping.codes), bool(grouping.keys))
    if order is not None:  # a frame's values lie column by column
        rows = rows.T.take(order, axis=1).T if rows.flags.f_contiguous else rows.take(order, axis=0)
    block = as_block(table, rows, lengths)
    block.user_rows, block.index, block.ids = order, frames.index_of(grouping.rows), ids
    if grouping.keys:
        firsts = block.starts if order is None else order[block.starts]
        block.ids = frames.ids_at(grouping.keys, firsts)
    return block


def _read_array(table: Table, lengths: Lengths, expected: Expected) -> Block:
    values = table.values
    if _holds_sequences(values, expected):
        return _read_list(values.tolist(), lengths, expected)
    if values.ndim < 3:
        return _end_to_end(table, lengths)
    if values.ndim > 3 or not values.size:
        raise ValueError(
            f"X has shape {values.shape}, but must be (steps,), (steps, columns) or (sequences, "
            "steps, columns), and not empty."
        )
    advice = " If it is padded, pass [x[:n] for x, n in zip(X, lengths)]."
    _require_no_lengths(lengths, "an array of sequences", advice)
    n_sequences, n_steps, n_columns = values.shape
    rows = as_rows(values.reshape(-1, n_columns), "X")
    return Block(rows, np.full(n_sequences, n_steps, np.int64))


def _end_to_end(table: Table, lengths: Lengths) -> Block:
    rows = as_rows(table.values, "X")
    return as_block(table, rows, None if lengths is None else read_lengths(lengths, len(rows), "X"))


def _require_no_lengths(lengths: Lengths, form: str, advice: str = "") -> None:
    if lengths is not None:
        raise ValueError(
            f"X is {form}, so lengths must be None.{advice} To learn a label for each sequence, "
            "use SequenceClassifier."
        )


def _is_array(item: Any) -> bool:
    return bool(frames.is_frame(item) or getattr(item, "ndim", 0))


def _holds_sequences(values: AnyArray, expected: Expected) -> bool:
    """Whether each cell of a column is a sequence. A tuple can be a label, so it is not."""
    if values.ndim != 1 or values.dtype.kind not in "OUT" or not len(values):
        return False
    return isinstance(values[0], list) or _is_array(values[0]) or _are_texts(values, expected)


def _are_texts(items: Any, expected: Expected) -> bool:
    """Whether strings are sequences: the model's labels are characters, and most are longer."""
    if not (expected.characters and isinstance(items[0], str)):
        return False
    some = items[:: len(items) // 64 + 1]
    return 2 * sum(isinstance(item, str) and len(item) > 1 for item in some) > len(some)


def _read_list(X: Sequence[Data], lengths: Lengths, expected: Expected) -> Block:
    if _is_array(X[0]) or _is_array(X[-1]) or _are_texts(X, expected):
        if _are_rows(X, expected):
            return _end_to_end(Table(stack(X).reshape(len(X), -1)), lengths)
        _require_no_lengths(lengths, "a list of sequences", " Or join them into one array.")
        return _read_sequence_list(X, expected)
    try:
        table = read_table(X, "X")
    except RaggedError:
        holds_rows = np.iterable(X[0]) and any(isinstance(x, list | tuple) for x in X[0])
        if lengths is not None or ((expected.n_columns or 1) > 1 and not holds_rows):
            raise
        return _join_lists(X) or _read_sequence_list(X, expected)
    if expected.n_columns == 1 and table.values.ndim == 2 and table.values.shape[1] > 1:
        raise ValueError(
            f"X has {table.values.shape[1]} columns, but the model takes 1. Nested lists of one "
            "length are rows: for several sequences, pass [np.array(x) for x in X]."
        )
    return _read_array(table, lengths, expected)


def _are_rows(X: Sequence[Data], expected: Expected) -> bool:
    """Whether a list of arrays can only be the rows of a model's several columns."""
    if (expected.n_columns or 1) == 1:
        return False
    return all(type(x) is np.ndarray and x.shape == (expected.n_columns,) for x in X)


def _join_lists(X: Sequence[Data]) -> Block | None:
    """Nested lists of unequal lengths, at once. None leaves it to `join` to find the fault."""
    if set(map(type, X)) != {list} or not all(X):
        return None
    try:
        rows = as_rows(read_table(list(chain.from_iterable(X)), "X").values, "X")
    except ValueError:
        return None
    return Block(rows, np.fromiter(map(len, X), np.int64, len(X)))


def _read_sequence_list(X: Sequence[Data], expected: Expected) -> Block:
    block = read_batch(X, 0, expected)
    if block.is_flat:
        refuse_possible_rows(block.lengths, expected)
    return block


def read_batch(sequences: Sequence[Data], first: int, expected: Expected, name: str = "X") -> Block:
    """A list of sequences, or those of a collection from the given number on."""
    kinds = set(map(type, sequences))
    block = join_plain_arrays(sequences) if kinds == {np.ndarray} else None
    if block is not None:
        block.is_flat = sequences[0].ndim == 1
    else:
        tables: list[Table] = []
        for s, x in enumerate(sequences, first):
            x = characters(x) if expected.symbols and isinstance(x, str) else x
            x = without_dates(x, expected.dates) if frames.is_frame(x) else x
            tables.append(read_table(x, f"{name}[{s}]", not tables or bool(tables[0].categories)))
        block = join(tables, name, first)
        block.is_text, block.is_flat = str in kinds, all(t.values.ndim == 1 for t in tables)
    return block


def refuse_possible_rows(lengths: IntArray, expected: Expected) -> None:
    """Refuse 1-D arrays of these lengths, if they might be the rows of one sequence."""
    if expected.symbols or len(lengths) == 1 or (lengths != lengths[0]).any():
        return
    if expected.n_columns != 1 or lengths[0] == 1:
        raise ValueError(
            "X holds 1-D arrays of one length, which could be the rows of one sequence or several "
            "sequences. Pass np.array(X) for one, or [np.reshape(x, (-1, 1)) for x in X] for "
            "several."
        )


def row_labels(X: Data, data: Block) -> Any:
    """The pandas index of what was read as ``data``, if it has a label for each step."""
    index = frames.index_of(X) if isinstance(X, list | tuple) else data.index
    return index if index is not None and len(index) == len(data) else None


def refuse_slips(X: Data, lengths: Lengths, data: Block, n_states: int) -> None:
    """Refuse what a fit with nothing to go by could read, but is surely not what was meant."""
    n_steps, n_columns = data.values.shape
    is_one = lengths is None and len(data.lengths) == 1
    is_wide = n_columns > n_steps and (n_steps > 1 or n_columns >= _MIN_SERIES_STEPS)
    if (
        is_one
        and is_wide
        and isinstance(X, list | tuple)
        and not _is_array(X[0])
        and not data.labels
    ):
        raise ValueError(
            f"X is {n_steps} x {n_columns} nested lists, which could be one sequence with a row in "
            "each list, or a sequence in each. Pass np.array(X) for one, or "
            "np.array(X)[:, :, None] for several."
        )
    if data.columns and data.columns[0] in _SAVED_ROW_NUMBERS and _are_rising_numbers(data):
        raise ValueError(
            f"X's column {data.columns[0]!r} holds the row numbers that were saved with the table, "
            "which are not observations. Leave it out, or rename it if the model should have it."
        )
    if data.states is not None:
        return
    if is_wide and n_columns >= _MIN_SERIES_STEPS and n_states >= max(n_steps, 2):
        raise ValueError(
            f"X has {n_steps} row{'s' * (n_steps > 1)} of {n_columns} columns, which is too few "
            f"steps for {n_states} states. A row is one step: for one series, pass "
            "X.reshape(-1, 1), and for a series in each row, X[:, :, None]."
        )
    if is_one and n_columns == 1 and type(X) is not np.ndarray and _are_reads(data.values[:, 0]):
        raise ValueError(
            "X holds long strings that all differ, so as labels they would teach nothing. If each "
            "is a sequence of characters, pass [np.array(list(x)) for x in X]; if they are "
            "labels, np.array(X)."
        )


def _are_rising_numbers(data: Block) -> bool:
    """Whether the first column is numbers that rise down the user's rows."""
    some = np.array(data.in_row_order(data.values[:, 0])[:1000].tolist())
    return some.dtype.kind in "iuf" and bool((some[1:] > some[:-1]).all())


def _are_reads(labels: AnyArray) -> bool:
    """Whether the labels are long strings from a small alphabet, of which hardly any recurs."""
    some = labels[:1000].tolist() if labels.dtype.kind == "O" else ()
    if set(map(type, some)) != {str} or len(set(some)) < 0.95 * len(some):
        return False
    text = "".join(some)
    return len(text) >= max(_MIN_READ_CHARACTERS * len(some), 2 * len(set(text)))


def is_dask(X: Data) -> bool:
    """Whether ``X`` is a Dask bag, frame or series. A Dask array is read as any other array."""
    return hasattr(type(X), "__dask_graph__") and hasattr(type(X), "map_partitions")


def is_collection(X: Data) -> bool:
    """Whether ``X`` yields sequences one by one, as opposed to being data in memory."""
    kind = type(X)
    if isinstance(X, _IN_MEMORY):
        return False
    if is_dask(X):
        return True
    if frames.is_frame(X) or isinstance(X, Mapping):
        return False
    if any(hasattr(kind, mark) for mark in _ARRAY_MARKS):
        return False
    if hasattr(kind, "__getitem__") and hasattr(kind, "__len__"):  # read as a list would be
        return len(X) > 0 and _is_array(next(iter(X)))
    return hasattr(kind, "__iter__")


def are_large_maps(X: Data) -> bool:
    """Whether ``X`` is a list of memory-mapped sequences that should not be joined in memory."""
    listed = isinstance(X, list | tuple) and len(X) > 1
    mapped = listed and all(isinstance(x, np.memmap) for x in X)
    return mapped and sum(x.nbytes for x in X) > _MAX_JOINED_BYTES


def read_lengths(lengths: Any, n_steps: int, of: str) -> IntArray:
    plain = type(lengths) is np.ndarray and lengths.dtype is _INT64 and lengths.strides == (8,)
    if plain and lengths.flags.aligned and _core.lengths_add_up(lengths, n_steps):
        return lengths  # type: ignore[no-any-return]
    if isinstance(lengths, str):
        raise ValueError(
            f"lengths is the name {lengths!r}, but {of} is not a frame, which could have it."
        )
    if isinstance(lengths, int | np.integer):  # hmmlearn programs pass len(X)
        lengths = [lengths]
    try:
        array = as_integers("lengths", lengths)
        if not _core.lengths_add_up(array, n_steps):
            require("lengths", array, array > 0, "at least 1")
            raise ValueError(
                f"lengths add up to {sum(array.tolist())}, but {of} has {n_steps} steps."
            )
    except ValueError as error:
        if of != "X" or n_steps < 3 or not hasattr(lengths, "__len__") or len(lengths) != n_steps:
            raise
        raise ValueError(
            f"{error} It has an entry for each step. If those are known states, pass them as "
            "states=; if they tell the sequences apart, name their column in a frame."
        ) from None
    if _are_sorted_counts(lengths, array):
        raise ValueError(
            f"lengths looks like the result of value_counts(), which is sorted by size, and not as "
            f"the sequences are in {of}. Name the column of ids as lengths or, if this order is "
            "right, pass lengths.to_numpy()."
        )
    return array


def _are_sorted_counts(lengths: Any, array: IntArray) -> bool:
    if getattr(lengths, "name", None) != "count" or array[0] == array[-1]:
        return False
    ids = frames.index_of(lengths)
    return ids is not None and not ids.is_monotonic_increasing and bool(max(np.diff(array)) <= 0)
