"""All that the library knows of pandas, polars and Arrow.

narwhals gives their columns one interface. It is imported when first needed, and takes longer to
look at a short frame than a model takes to score it, so a frame of plain numbers goes round it.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from rapidhmm._types import AnyArray, BoolArray, Data, IntArray
from rapidhmm.data.block import Categories

_PANDAS_LIKE = ("pandas", "modin", "cudf")
_SAVED_INDEX = "__index_level_"  # how Arrow and Parquet name a pandas index, which is not data
_TEXT_TYPES = ("object", "str", "string")  # of pandas
_LIBRARIES = (*_PANDAS_LIKE, "polars", "pyarrow", "narwhals")
# From this many strings on, it pays to make a Python object only of each distinct one.
_MIN_STRINGS_TO_SHARE = 4000
# Up to this many, converting a pandas frame in vain costs less than asking for its types.
_MAX_ROWS_TO_TRY = 500
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MAX_SHARE_OF_FALLS = 0.25  # among the changes of date. In shuffled rows it is a half


class Table(NamedTuple):
    """An argument's values, with what a frame says about its columns."""

    values: AnyArray  # a missing value is NaN, or None among objects
    labels: tuple[Any, ...] | None = None
    categories: Categories | None = None
    kinds: str | None = None  # NumPy's kind of each column, if they were converted one by one


class _Key(NamedTuple):
    """A column of ids."""

    codes: IntArray  # equal for equal ids, from 0 to below the number of rows; -1 if missing
    ids: AnyArray
    by_code: bool  # whether `ids` has an entry for each code, and not for each row


class Grouping(NamedTuple):
    """A long table without its ids, and the sequence of each row."""

    rows: Data
    codes: IntArray  # from 0, equal within a sequence
    keys: list[_Key]  # the columns of ids, or none if the codes already number the sequences


class _Column(NamedTuple):
    present: AnyArray  # the values that are not missing
    missing: BoolArray | None
    categories: tuple[Any, ...] | None = None


def is_frame(X: Data) -> bool:
    """Whether ``X`` is a frame, a column or a groupby of one of the libraries."""
    return _library(X.__class__) is not None


def is_groupby(X: Data) -> bool:
    return is_frame(X) and type(X).__name__.endswith("GroupBy")


@cache
def _library(kind: type) -> str | None:
    # Not their scalars or rows, nor their readers of files, which are collections.
    is_lazy = kind.__name__.endswith(("LazyFrame", "GroupBy"))
    if (
        "Scalar" in kind.__name__
        or issubclass(kind, tuple)
        or not (is_lazy or hasattr(kind, "__len__"))
    ):
        return None
    roots = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((root for root in roots if root in _LIBRARIES), None)


def _narwhals() -> Any:
    return import_module("narwhals.stable.v2")


def _is_pandas(X: Data) -> bool:
    return _library(X.__class__) in _PANDAS_LIKE


def _native(X: Data, name: str) -> Any:
    """A frame or a series, from the other containers that the libraries have."""
    library, kind = _library(X.__class__), type(X).__name__
    if kind in ("DataFrame", "Series") and library != "narwhals":
        return X
    if kind.endswith("LazyFrame"):
        raise ValueError(f"{name} is a {kind}, which has no rows yet. Pass {name}.collect().")
    if kind.endswith("GroupBy"):
        raise ValueError(
            f"{name} is a {kind} of {library}, which cannot be read here. Pass the frame itself, "
            "with the name of its column of ids as lengths."
        )
    if library == "narwhals":
        return X.to_native()
    if library == "pyarrow":
        arrow = sys.modules["pyarrow"]
        if isinstance(X, arrow.RecordBatch):
            return arrow.Table.from_batches([X])
        return arrow.chunked_array([X]) if isinstance(X, arrow.Array) else X
    if library in _PANDAS_LIKE and not hasattr(X, "iloc"):  # an index, or an extension array
        return import_module("pandas").Series(X)
    return X


# ---- Values --------------------------------------------------------------------------------


def read_frame(X: Data, name: str, needs_categories: bool = True) -> Table:
    """The values of a frame, or of a series as one dimension.

    Without ``needs_categories``, categories that are numbers may be left out, which is quicker.
    """
    X = _native(X, name)
    labels = _labels(X)
    if labels and str(labels[-1]).startswith(_SAVED_INDEX) and not _is_pandas(X):
        X = X.drop([label for label in labels if label.startswith(_SAVED_INDEX)])
        labels = _labels(X)
    if (values := _plain_numbers(X, labels, needs_categories)) is not None:
        return Table(values, labels)
    if labels is None:
        column = _read_column(X, name)
        if column.present.ndim > 1 and column.missing is None:  # polars's arrays
            return Table(column.present)
        columns = [column]
    else:
        columns = [
            _read_column(series, f"{name}'s column {label!r}")
            for label, series in zip(labels, _each_series(X), strict=True)
        ]
    values = _side_by_side(columns, len(X), name, labels)
    categories = tuple(column.categories for column in columns)
    return Table(
        values if labels is not None else values[:, 0],
        labels,
        categories if any(c is not None for c in categories) else None,
        None if values.dtype == object else "".join(c.present.dtype.kind for c in columns),
    )


def with_times_in_units(X: Data, column: int | str | None, seconds: Callable[[], float]) -> Any:
    """A frame in which a column of dates or durations is a number of units of so many seconds.

    With no ``column``, ``X`` is that column.
    """
    X = _native(X, "X")
    labels, native = _labels(X) or (), X
    if column is not None:
        names = [*map(str, labels)]
        place = names.index(str(column)) if str(column) in names else column
        if isinstance(place, str) or place >= len(labels):
            return X
        native, column = _each_series(X)[place], labels[place]
    if _holds_plain_numbers(native):
        return X
    nw, series = _narwhals(), _decoded(native)[0]
    if series.dtype not in (nw.Date, nw.Datetime, nw.Duration):
        return X
    is_span = series.dtype == nw.Duration
    counts = series.dt.total_microseconds() if is_span else series.dt.timestamp("us")
    times = counts.cast(nw.Float64) / 1e6 / seconds()
    if column is None:
        return times.to_native()
    return nw.from_native(X).with_columns(times.alias(column)).to_native()


def _labels(X: Any) -> tuple[Any, ...] | None:
    """A frame's labels; None for a series."""
    if _library(X.__class__) == "pyarrow":
        return tuple(X.column_names) if hasattr(X, "column_names") else None
    if not hasattr(type(X), "columns"):  # a pandas series answers for its index's labels too
        return None
    return tuple(X.columns.to_list() if _is_pandas(X) else X.columns)


def columns_by_label(X: Data, name: str) -> dict[str, Any] | None:
    """The columns of a frame or a mapping, unread, under their labels as text; otherwise None."""
    if isinstance(X, Mapping):
        return {str(label): column for label, column in X.items()}
    if not is_frame(X) or (labels := _labels(X := _native(X, name))) is None:
        return None
    columns = dict(zip(map(str, labels), _each_series(X), strict=True))
    if len(columns) < len(labels):
        raise ValueError(f"{name} has the columns {list(labels)}, of which some share a label.")
    return columns


def labels_of_unknown(X: Data, values: AnyArray) -> tuple[Any, ...] | None:
    """The labels of another library's table. Its ``columns`` may be the data, and no labels."""
    columns = getattr(X, "columns", None) if values.ndim == 2 else None
    labels = tuple(columns) if columns is not None and np.iterable(columns) else ()
    are_labels = all(isinstance(label, str | int | np.integer) for label in labels)
    return labels if labels and are_labels and len(labels) == values.shape[1] else None


def _each_series(frame: Any) -> list[Any]:
    """By position, since narwhals refuses two columns with one label."""
    if _is_pandas(frame):
        return [series for _, series in frame.items()]
    return list(frame.get_columns() if hasattr(frame, "get_columns") else frame.columns)


def _plain_numbers(
    X: Any, labels: tuple[Any, ...] | None, needs_categories: bool
) -> AnyArray | None:
    """The library's own conversion, where that is quick and loses nothing."""
    library = _library(X.__class__)
    if library == "pandas":
        if labels and not needs_categories and len(X) <= _MAX_ROWS_TO_TRY:
            values: AnyArray = X.to_numpy()
            return values if values.dtype.kind in "biuf" else None
        types = {X.dtype} if labels is None else set(X.dtypes.to_numpy())
        kinds = {kind.kind if isinstance(kind, np.dtype) else "O" for kind in types}
        plain = kinds <= set("iuf") or kinds == {"b"}
    elif library == "polars":
        plain = set(map(type, [X.dtype] if labels is None else X.dtypes)) <= _polars_numbers()
    elif library == "pyarrow":
        plain = set([X.type] if labels is None else X.schema.types) <= _arrow_numbers()
        return np.asarray(X) if plain and labels != () else None
    else:
        return None
    return np.asarray(X.to_numpy()) if plain else None


_NUMBERS = [f"{kind}Int{bits}" for kind in ("", "U") for bits in (8, 16, 32, 64)]
_NUMBERS += ["Float32", "Float64"]


@cache
def _polars_numbers() -> set[Any]:
    return {getattr(sys.modules["polars"], name) for name in _NUMBERS}


@cache
def _arrow_numbers() -> set[Any]:
    return {getattr(sys.modules["pyarrow"], name.lower())() for name in _NUMBERS}


def _holds_plain_numbers(column: Any) -> bool:
    """Whether NumPy takes a series as it is, with NaN for a missing value."""
    library = _library(column.__class__)
    if library == "polars":
        return type(column.dtype) in _polars_numbers() and not column.null_count()
    if library == "pyarrow":
        return column.type in _arrow_numbers() and not column.null_count
    return (
        library == "pandas" and isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    )


def _read_column(native: Any, name: str) -> _Column:
    if _holds_plain_numbers(native):
        return _Column(native.to_numpy(), None)
    if (
        _is_pandas(native)
        and len(native) < _MIN_STRINGS_TO_SHARE
        and native.dtype.name in _TEXT_TYPES
    ):
        cells, missing = np.asarray(native.array), _missing(native)
        return _Column(cells if missing is None else cells[~missing], missing)
    nw = _narwhals()
    series, categories = _decoded(native)
    dtype = series.dtype
    if dtype.is_temporal():
        raise ValueError(
            f"{name} holds dates or times, which are not observations. Leave that column out, or "
            "turn it into numbers."
        )
    if dtype == nw.Struct:
        raise ValueError(f"{name} holds records. Give each of their fields a column.")
    is_text = dtype in (nw.String, nw.Categorical, nw.Enum)
    if is_text and len(series) >= _MIN_STRINGS_TO_SHARE:
        codes, distinct = _factorized(series.to_native())
        missing = codes < 0 if codes.min() < 0 else None
        present = distinct.take(codes if missing is None else codes[~missing])
        return _Column(present, missing, categories)
    missing = _missing(series.to_native())
    if missing is not None:
        series = series.drop_nulls()
    if dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        series = series.cast(nw.Float64)
    return _Column(series.to_numpy() if len(series) else np.empty(0), missing, categories)


def _decoded(native: Any) -> tuple[Any, tuple[Any, ...] | None]:
    """A column for narwhals, and its categories if they have an order of their own."""
    nw = _narwhals()
    series = nw.from_native(native, series_only=True)
    if series.dtype == nw.Enum:
        return series, tuple(series.dtype.categories)
    if series.dtype != nw.Categorical or series.implementation.is_polars():  # which sorts them
        return series, None
    categories = tuple(series.cat.get_categories().to_list())
    if series.implementation.is_pyarrow():  # to NumPy, it turns a null into another category
        series = nw.from_native(native.cast(native.type.value_type), series_only=True)
    return series, categories


def _missing(native: Any) -> BoolArray | None:
    if not _is_pandas(native):
        series = _narwhals().from_native(native, series_only=True)
        return np.asarray(series.is_null().to_numpy()) if series.null_count() else None
    missing: BoolArray = np.asarray(native.array.isna())
    return missing if missing.any() else None


def _factorized(native: Any) -> tuple[IntArray, AnyArray]:
    """Each row's place among the distinct values, or -1 if it is missing; and those values."""
    if _is_pandas(native):
        codes, found = native.factorize()
        return np.asarray(codes, np.int64), found.to_numpy()
    nw, missing = _narwhals(), _missing(native)
    series = nw.from_native(native, series_only=True)
    if missing is not None:
        series = series.drop_nulls()
    found = series.unique(maintain_order=True).to_list()
    codes = np.empty(0, np.int64)
    if found:
        codes = series.replace_strict(found, range(len(found)), return_dtype=nw.Int64).to_numpy()
    if missing is not None:
        codes, present = np.full(len(missing), -1), codes
        codes[~missing] = present
    return codes, np.fromiter(found, object, len(found))


def _side_by_side(
    columns: list[_Column], n_rows: int, name: str, labels: tuple[Any, ...] | None
) -> AnyArray:
    """One array: of numbers if all are, and otherwise of objects, each as its column had it."""
    for number, column in enumerate(columns):
        if column.present.ndim > 1 or column.present.dtype.kind in "cmM":
            within = "" if labels is None else f"'s column {labels[number]!r}"
            raise ValueError(f"{name}{within} must hold real numbers or labels, one in each row.")
    types = [column.present.dtype for column in columns]
    dtype = np.dtype(object)
    if all(kind.kind in "biuf" for kind in types):
        has_gaps = any(c.missing is not None and c.present.dtype.kind != "f" for c in columns)
        dtype = np.result_type(*types, np.float64 if has_gaps else bool)
    if len(columns) == 1 and columns[0].missing is None and types[0] == dtype:
        return columns[0].present[:, None]
    values = np.empty((n_rows, len(columns)), dtype, "F")
    for cells, (present, missing, _) in zip(values.T, columns, strict=True):
        if missing is None:
            cells[:] = present
        else:
            cells[~missing], cells[missing] = present, None  # among floats, None is NaN
        if dtype.kind == "O" and present.dtype.kind == "f":
            cells[cells != cells] = None
    return values


# ---- Sequences within one frame ------------------------------------------------------------


def group_by_ids(X: Data, ids: Sequence[Any]) -> Grouping:
    """Take some columns, or levels of a pandas index, out of a frame as its sequences' ids."""
    X = _native(X, "X")
    labels, index = _labels(X) or (), index_of(X)
    levels = [] if index is None else [name for name in index.names if name is not None]
    keys, codes = [], None
    for name in ids:
        if labels.count(name) > 1 or name not in (*labels, *levels):
            raise ValueError(
                f"lengths is {name!r}, but must name one of X's columns, {list(labels)}"
                + (f", or of its index's levels, {levels}." if levels else ".")
            )
        native = X[name] if name in labels else _native(index.get_level_values(name), "X")
        keys.append(_read_key(native))
        own = keys[-1].codes
        if len(own) and own.min() < 0:
            raise ValueError(
                f"X[{own.argmin()}] has no {name!r}, which must name every row's sequence."
            )
        codes = own if codes is None else _dense(codes * (own.max(initial=0) + 1) + own)
    assert codes is not None
    if taken := [name for name in ids if name in labels]:
        kept = [place for place, label in enumerate(labels) if label not in taken]
        X = X.take(kept, axis=1) if _is_pandas(X) else X.drop(taken)
    return Grouping(X, codes, keys)


def _read_key(native: Any) -> _Key:
    missing = None
    if _holds_plain_numbers(native):
        values = native.to_numpy()
    elif _is_pandas(native):
        return _Key(*_factorized(native), True)
    else:
        series = _decoded(native)[0]
        if not (series.dtype.is_numeric() or series.dtype.is_temporal()):
            return _Key(*_factorized(series.to_native()), True)
        missing, values = _missing(series.to_native()), series.to_numpy()
    missing = values != values if missing is None else missing
    return _Key(-missing.astype(np.int64) if missing.any() else _dense(values), values, False)


def _dense(values: AnyArray) -> IntArray:
    if not len(values):
        return np.empty(0, np.int64)
    if values.dtype.kind in "iu" and int(values.max()) - int(values.min()) < len(values):
        return np.asarray(np.subtract(values, values.min(), dtype=np.int64, casting="unsafe"))
    firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))  # of runs, which are few
    numbers = np.unique(values[firsts], return_inverse=True)[1]
    return np.repeat(numbers.astype(np.int64), np.diff(firsts, append=len(values)))


def ids_at(keys: list[_Key], rows: IntArray) -> AnyArray:
    """The ids of some rows of a `Grouping`: tuples, if they have several columns."""
    columns = [key.ids.take(key.codes[rows] if key.by_code else rows) for key in keys]
    if len(columns) == 1:
        return np.asarray(columns[0])
    return np.fromiter(zip(*(c.tolist() for c in columns), strict=True), object, len(rows))


def read_groupby(groups: Data) -> tuple[Grouping, AnyArray | None]:
    """A pandas groupby's rows, numbered as it orders its groups, and the groups' ids."""
    if not _is_pandas(groups):
        _native(groups, "X")
    numbers = groups.ngroup().to_numpy()
    if not (belongs := numbers >= 0).all():
        raise ValueError(
            f"X[{belongs.argmin()}] is in none of the groups, because its key is missing. Drop "
            "such rows, or group with dropna=False."
        )
    sizes = groups.size()
    ids = sizes.index[sizes > 0].to_numpy() if sizes.ndim == 1 else None
    # Shifting by nothing gives the selected columns without the keys, in the frame's order.
    return Grouping(groups.shift(0), _dense(numbers), []), ids


# ---- Indexes -------------------------------------------------------------------------------


def index_of(X: Data) -> Any:
    """The pandas index of some data, or of all its sequences joined; otherwise None."""
    if not isinstance(X, list | tuple):
        if _library(X.__class__) == "narwhals":
            X = X.to_native()
        return X.index if _is_pandas(X) and hasattr(type(X), "iloc") else None
    if not X or index_of(X[0]) is None or isinstance(X[0], list | tuple):
        return None
    first, *others = (index_of(part) for part in X)
    return None if any(index is None for index in others) else first.append(others)


def require_flat_index(index: Any, method: str | None) -> None:
    """Refuse the index of a panel. ``method`` is the caller, if it takes only one sequence."""
    if index is None or index.nlevels == 1:
        return
    if method is not None:
        if len(outer := index.unique(0)) > 1:
            raise ValueError(
                f"X has a MultiIndex with {len(outer)} values in its first level, but {method} "
                "takes one sequence. Pass one of them, or X.reset_index(drop=True) if X is one."
            )
        return
    level = index.names[0]
    several = f"lengths={level!r}" if isinstance(level, str) else "X.groupby(level=0) for X"
    raise ValueError(
        f"X has a MultiIndex with the levels {list(index.names)}, so it may hold several "
        f"sequences. Pass {several} if the first level tells them apart, or lengths=[len(X)] if "
        "X is one sequence."
    )


def require_oldest_first(index: Any, lengths: IntArray, rows: IntArray | None = None) -> None:
    """Refuse dates that often fall, as in shuffled rows or a download with the newest row first.

    A few falls are allowed, since clocks are put back. ``rows`` has the position in the index of
    each step, if the sequences' rows mingle.
    """
    if index is None:
        return
    if index.nlevels > 1:
        for number, level in enumerate(index.levels):
            if _holds_dates(level):
                require_oldest_first(index.get_level_values(number), lengths, rows)
        return
    if not _holds_dates(index) or index.hasnans or index.is_monotonic_increasing:
        return
    order = index.asi8 if hasattr(index, "month") else index.factorize(sort=True)[0]
    gaps = np.diff(order if rows is None else order[rows])
    gaps[np.cumsum(lengths)[:-1] - 1] = 0
    n_falls, n_changes = np.count_nonzero(gaps < 0), np.count_nonzero(gaps)
    if n_falls <= _MAX_SHARE_OF_FALLS * n_changes:
        return
    cause = (
        "runs from the latest date to the earliest, so its steps would be read backwards"
        if n_falls == n_changes
        else f"goes back in time at {n_falls} of its {len(index)} rows, so its steps are out of "
        "order, or it holds several sequences and needs lengths"
    )
    raise ValueError(
        f"X's index {cause}. Pass X.sort_index(), or X.reset_index(drop=True) to keep this order."
    )


def _holds_dates(index: Any) -> bool:
    """Whether an index has time stamps, periods, dates, or dates that were left as ISO text."""
    if hasattr(index, "month"):
        return True
    if index.dtype.kind != "O" or not len(index) or not _ISO_DATE.match(str(index[0])):
        return False
    return index.inferred_type in ("date", "string")


def require_same_order(argument: Data, index: Any, name: str) -> None:
    """Refuse an argument that has X's rows in another order: by label or by position?"""
    own = None if index is None or isinstance(argument, list | tuple) else index_of(argument)
    if own is None or len(own) != len(index) or own.equals(index):
        return
    if own.nlevels == index.nlevels and own.isin(index).all() and index.isin(own).all():
        raise ValueError(
            f"{name} has the labels of X's rows in another order. Pass {name}.loc[X.index] to "
            f"match them by label, or {name}.to_numpy() to match them by position."
        )


def keys_of(X: Data) -> list[Any] | None:
    """The labels of a pandas series or the keys of a mapping; otherwise None."""
    if isinstance(X, Mapping):
        return list(X)
    index = index_of(X) if _is_pandas(X) and getattr(X, "ndim", 0) == 1 else None
    return None if index is None else list(index.to_numpy().tolist())


def values_at(column: Data, rows: IntArray) -> list[Any]:
    """Some entries of a series or an index, by position, as the library's own values."""
    if _is_pandas(column):
        return list(column.take(rows))
    return list(_narwhals().from_native(_native(column, "index"), series_only=True)[rows].to_list())


def name_of(X: Data) -> Any:
    """The name of a series, or None."""
    return X.name or None if is_frame(X) and hasattr(type(X), "name") else None


# ---- Results -------------------------------------------------------------------------------


def make_frame(
    like: Data, index: Any, columns: Mapping[str, AnyArray], names: Mapping[str, Sequence[str]]
) -> Any:
    """A frame of the library of ``like``, or else of the first that is installed.

    A column with ``names`` holds positions among them, and becomes categorical.
    """
    while isinstance(like, list | tuple) and like:
        like = like[0]
    if _library(like.__class__) == "narwhals":
        like = like.to_native()
    library = _library(like.__class__) or next(
        filter(find_spec, ("pandas", "polars", "pyarrow")), None
    )
    if library is None:
        raise ImportError("The result is a frame, which needs pandas, polars or pyarrow.")
    module = import_module("modin.pandas" if library == "modin" else library)
    made: dict[str, Any] = dict(columns)
    for label, categories in names.items():
        if library == "polars":
            made[label] = module.Series(categories, dtype=module.Enum(categories))[made[label]]
        elif library == "pyarrow":
            made[label] = module.DictionaryArray.from_arrays(made[label], list(categories))
        else:
            made[label] = module.Categorical.from_codes(made[label], list(categories))
    if library in _PANDAS_LIKE:
        return module.DataFrame(made, index=index)
    return module.table(made) if library == "pyarrow" else module.DataFrame(made)
