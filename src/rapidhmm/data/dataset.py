"""Sequences to train on, wherever they are: a `Block` in memory, or a `Source` of blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

from rapidhmm._types import FloatArray, IntArray
from rapidhmm.data.block import Block

Result = TypeVar("Result")


class Dataset(Protocol):
    lengths: IntArray
    states: IntArray | None
    weights: FloatArray | None
    columns: tuple[str, ...] | None

    def __len__(self) -> int: ...
    @property
    def n_columns(self) -> int: ...
    @property
    def starts(self) -> IntArray: ...

    def map(self, work: Callable[..., Result], *arguments: Any) -> Iterable[Result]:
        """One pass: ``work(block, *arguments)`` for each block in order, in any process."""

    def take(self, starts: IntArray, lengths: IntArray, sequences: IntArray) -> Block:
        """A copy of some stretches, each from the given sequence, as sequences of their own."""

    def in_memory(self, max_steps: int) -> Block | None:
        """All of it as one block, if it is one already or has no more than so many steps."""

    def checksums(self) -> list[int]:
        """One for each block, which tell whether the data has changed."""


def greatest_weight(data: Dataset) -> float:
    """Of any sequence: the unit in which counts and gains are judged."""
    return 1.0 if data.weights is None else float(data.weights.max())
