"""What the two kinds of stream share."""

from __future__ import annotations

import copy
from collections.abc import Sized
from functools import cached_property
from math import isfinite
from typing import Any, Protocol

import numpy as np

from rapidhmm import _core
from rapidhmm._types import AnyArray, Data, FloatArray
from rapidhmm.data.block import Block, Surroundings
from rapidhmm.data.reading import Expected, match_columns, read_sequences
from rapidhmm.data.tables import as_block, as_rows, is_row, read_row, stack
from rapidhmm.parameters import Parameters

_FLOATS, _FLOAT64 = (float, np.float64), np.dtype(np.float64)
_ONE_STEP = np.ones(1, np.int64)


class Streamable(Protocol):
    """What a stream asks of a model. It keeps a copy, since kernels cannot be pickled."""

    def _parameters(self) -> Parameters: ...
    def _shortcut(self) -> _core.Shortcut: ...
    def _check_width(self, parameters: Parameters, data: Block) -> None: ...
    def _expected(self, parameters: Parameters) -> Expected: ...


class _FiniteRow(Block):
    """One observation that needs no conversion, which would take as long as its density."""

    @property
    def rows(self) -> FloatArray:
        return self.values

    @property
    def missing(self) -> None:
        return None


class LiveSequence:
    """One sequence that arrives in chunks, under a model's parameters as they were at its start.

    Attributes
    ----------
    n_steps : int
        How many steps have arrived.
    """

    def __init__(self, model: Streamable) -> None:
        self._parameters = model._parameters()
        family = self._parameters.family
        if family.needs_whole_sequences:
            raise TypeError(
                f"{type(model).__name__} cannot follow a stream, because its hooks are given whole "
                "sequences and may look at other steps. Write its emissions as a family in "
                "rapidhmm.emissions, and pass that to rapidhmm.HMM."
            )
        self._model = copy.copy(model)
        self._n_columns = self._parameters.n_columns
        self.n_steps = 0
        self._finished = False
        self._n_lags = max(family.n_lags, bool(self._parameters.chain.columns))
        # The latest rows, by the value of n_steps at which they are: an update may yet fail.
        self._latest: dict[int, AnyArray] = {}

    def _read(self, chunk: Data) -> Block | None:
        """The chunk's steps, or None if it has none. One observation needs no axis for time."""
        self._check_open()
        width = self._n_columns
        is_numeric = type(chunk) is np.ndarray and chunk.dtype.kind in "iuf"
        block: Block
        if type(chunk) in _FLOATS and width == 1 and isfinite(chunk):
            block = _FiniteRow(np.array(chunk, ndmin=2), _ONE_STEP)
        elif is_numeric and chunk.shape in ((width,), (1, width)):
            row = chunk[None] if chunk.ndim == 1 else chunk
            is_ready = row.dtype is _FLOAT64 and row.flags.carray and _core.all_finite(row)
            block = (_FiniteRow if is_ready else Block)(row, _ONE_STEP)
        elif (found := self._read_any_form(chunk)) is not None:
            block = found
        else:
            return None
        block.steps_before = self.n_steps
        return self._after_its_lags(block) if self._n_lags else block

    def _after_its_lags(self, block: Block) -> Block:
        earlier = self._latest.get(self.n_steps, block.values[:0])
        values = stack([earlier, block.values])
        block.surroundings = Surroundings(values, len(earlier))
        self._latest = {
            self.n_steps: earlier,
            self.n_steps + len(block): values[-self._n_lags :].copy(),
        }
        return block

    def _read_any_form(self, chunk: Data) -> Block | None:
        expected, is_wide = self._expected, self._n_columns > 1
        name = expected.names[0] if expected.names else None
        if (is_wide or is_row(chunk, name)) and (row := read_row(chunk, "chunk")):
            block = as_block(row, as_rows(row.values, "chunk"), None)
        elif not len(steps := self._as_sequence(chunk)):
            return None
        else:
            block = read_sequences(
                steps, None, Expected(expected.symbols, dates=expected.dates), method="a stream"
            )
            if is_wide and block.n_columns == 1 and not block.labels and np.ndim(steps) == 1:
                block = Block(block.values.reshape(1, -1))  # values without an axis for time
        block = match_columns(block, expected)
        if block.columns and not expected.names:  # later chunks follow the first
            self._expected = expected._replace(names=block.columns)
        self._model._check_width(self._parameters, block)
        return block

    def _as_sequence(self, chunk: Data) -> Data:
        """A single value as a list of one. A string is one label, unless labels are characters."""
        if isinstance(chunk, str) and self._expected.characters:
            return chunk
        if getattr(chunk, "ndim", None) == 0 and hasattr(chunk, "reshape"):
            return chunk.reshape(1)  # which keeps a mask
        return [chunk] if isinstance(chunk, str | bytes) or not isinstance(chunk, Sized) else chunk

    @cached_property
    def _expected(self) -> Expected:
        return self._model._expected(self._parameters)

    def _step_at(self, position: int) -> Block:
        """A block without data, by which an error can name a step."""
        step = Block(np.empty((1, 1)))
        step.steps_before = position
        return step

    def _check_open(self) -> None:
        if self._finished:
            raise ValueError("the stream has finished. Start another from the model.")

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_parameters"}
        return state | {"_expected": tuple(self._expected)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._parameters = self._model._parameters()
        if "_expected" in state:
            self._expected = Expected(*state["_expected"])
