"""What continuous families share: a floor on each state's spread, and the verdict of collapse."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from rapidhmm import _core
from rapidhmm._types import BoolArray, FloatArray, IntArray
from rapidhmm.checks import name_columns
from rapidhmm.components.specs import BY_STATE_AND_COLUMN
from rapidhmm.data.block import Block
from rapidhmm.emissions.base import Emissions
from rapidhmm.emissions.resolution import (
    CHOSEN,
    CONSTANT,
    NUMERICAL,
    PER_SPACING,
    ROUNDING,
    SAMPLE_ROWS,
    Floors,
    default_floor,
    spread_out_rows,
    spread_out_steps,
    typical_rows,
)

__all__ = ["SAMPLE_ROWS", "default_floor", "spread_out_rows", "spread_out_steps"]

# Keeps a correlation matrix far enough from singular for its Cholesky factor to be accurate.
MIN_EIGENVALUE = 1e-10
# A state with fewer steps is on one or two points.
MIN_STEPS = 2.5
# With a smaller expected count, in steps, an estimate rests on nothing.
MIN_COUNT = 1e-3
_ON_FLOOR = 2  # a spread within this factor of its floor is set by it
_UNSET: Any = None


@dataclass
class Floored(Emissions):
    """A family of continuous values, whose likelihood is unbounded without a floor.

    A subclass sets the floors with `with_floors`, keeps its M-step to `least_spreads`, and says
    what its `spreads` are. Working values are (columns,), or (states, columns).
    """

    takes_counts: ClassVar[bool | None] = False
    # The parameter that sets the spread, and what to try when a state collapses.
    spread_parameter: ClassVar[str]
    remedy: ClassVar[str] = "fewer states, or ZeroInflated if the value is zero"

    # As in `Floors`.
    floor: FloatArray = field(init=False, repr=False, compare=False, default=_UNSET)
    floor_kind: FloatArray = field(init=False, repr=False, compare=False, default=_UNSET)
    floor_mode: FloatArray = field(init=False, repr=False, compare=False, default=_UNSET)
    # The least weight of any step, and the weights in the last M-step.
    step_weight: FloatArray = field(init=False, repr=False, compare=False, default=_UNSET)
    occupancy: FloatArray | None = field(init=False, repr=False, compare=False, default=None)
    # In `partial_fit`, it lowers the floors to any state that is below them already: the few
    # values of one batch must not widen it.
    floor_factor: FloatArray | None = field(init=False, repr=False, compare=False, default=None)

    @abstractmethod
    def spreads(self) -> FloatArray:
        """In the floor's units: (states, columns) variances, or a matrix for each state."""

    def with_spreads(self, spreads: FloatArray) -> FloatArray:
        """The value of the spread parameter that gives some `spreads`."""
        raise NotImplementedError

    def above_floors(self) -> Self:
        """Widen the user's start values: from below the floor, a first step would go downhill."""
        name, specs = self.spread_parameter, self.specs()
        if name in self.frozen or any(getattr(self, n) is None for n in specs if specs[n].letter):
            return self
        floor = self._floors()[0]
        value = np.where(self.spreads() < floor, self.with_spreads(floor), getattr(self, name))
        return self.with_values({name: value})

    def has_values_of(self, other: Self) -> bool:
        return all(map(np.array_equal, self.values().values(), other.values().values()))

    def occupancy_in(self, totals: Any) -> FloatArray | None:
        """The (states, columns) weights in some statistics."""
        return getattr(totals, "weight", None)

    def with_floors(self, floors: Floors, data: Block, **values: Any) -> Self:
        step_weight = np.empty(len(floors.variance))
        step_weight.fill(1 if data.weights is None else data.weights.min())
        values["floor"], values["floor_kind"], values["floor_mode"] = floors
        values["step_weight"] = step_weight
        values["floor_factor"] = values["occupancy"] = None
        return self.with_values(values)

    def least_spreads(self, floor: FloatArray) -> FloatArray:
        """What an M-step may go down to."""
        return floor if self.floor_factor is None else floor * self.floor_factor

    def updated(self, totals: Any) -> Self:
        family = super().updated(totals)
        family.occupancy = self.occupancy_in(totals)
        return family

    def updated_unless_sparse(self, totals: Any, cells: BoolArray) -> Self:
        family = self.updated(totals)
        if family.occupancy is None:
            return family
        cells = cells & (family.occupancy < MIN_STEPS * self.step_weight)
        axes = {spec.axes for spec in self.specs().values() if spec.letter}
        if not cells.any() or any(own[:1] != ("state",) for own in axes):  # states share that one
            return family
        if axes != {BY_STATE_AND_COLUMN}:  # the columns depend on each other
            cells = np.asarray(cells.all(axis=1, keepdims=True))
        values = {"occupancy": family.occupancy * ~cells}
        for name, new in family.estimated_values().items():
            kept = cells.reshape(-1, *cells.shape[1 : new.ndim], *[1] * (new.ndim - 2))
            values[name] = np.where(kept, getattr(self, name), new)
        return family.with_values(values)

    def without_data(self) -> dict[str, BoolArray]:
        if self.occupancy is None:
            return {}
        if not (cells := self.occupancy < MIN_COUNT * self.step_weight).any():
            return {}
        found = {}
        for name, value in self.estimated_values().items():
            if (axes := self.specs()[name].axes)[:1] != ("state",) or name in self.frozen:
                continue
            own = cells if axes.count("column") == 1 else cells.all(axis=1, keepdims=True)
            if own.any():
                shape = [np.shape(own)[1] if axis == "column" else 1 for axis in axes[1:]]
                found[name] = np.broadcast_to(own.reshape(-1, *shape), value.shape)
        return found

    def following(self, earlier: Self) -> Self:
        family = super().following(earlier)
        if self.floor_kind is None or (self.floor_kind == CHOSEN).any():
            return family
        is_merged = repr(earlier) == repr(self) and earlier.floor_kind is not None
        if is_merged:
            step_weight = np.minimum(self.step_weight, earlier.step_weight)
            family = family.with_values(self._merged(earlier) | {"step_weight": step_weight})
        ratios, kinds = family._spread_over_floor(), family.floor_kind
        # A state that a small batch's floor finds below it has not collapsed onto that floor.
        is_new = earlier.floor_kind != NUMERICAL if is_merged else True
        is_crude = is_new & (kinds == NUMERICAL) & (ratios < _ON_FLOOR).any(axis=0)
        kinds = np.where(is_crude, ROUNDING, kinds)
        return family.with_values({"floor_factor": np.minimum(ratios, 1), "floor_kind": kinds})

    def floor_ratios(self) -> FloatArray:
        return np.empty(0) if self.floor is None else self._spread_over_floor().ravel()

    def _spread_over_floor(self) -> FloatArray:
        """(states, columns); for a matrix, in its worst direction."""
        spreads, floor = self.spreads(), self._floors()[0]
        with np.errstate(over="ignore", under="ignore"):
            if spreads.ndim == 2:
                return spreads / floor
            variances = spreads.diagonal(axis1=1, axis2=2)
            units = np.sqrt(np.maximum(floor, MIN_EIGENVALUE * variances))
            least = np.linalg.eigvalsh(spreads / (units[:, :, None] * units[:, None, :]))[:, :1]
        # Rounding must not lower the floor a little with each batch.
        return np.where(least > 0.999, 1, np.maximum(least, 1e-30)) + 0 * variances

    def _merged(self, earlier: Self) -> dict[str, FloatArray]:
        return self._merged_floors(earlier, "floor")

    def _merged_floors(self, earlier: Self, name: str) -> dict[str, FloatArray]:
        names = name, f"{name}_kind", f"{name}_mode"
        now, then = (Floors(*(getattr(family, n) for n in names)) for family in (self, earlier))
        return dict(zip(names, now.merged(then), strict=True))

    # ---- Collapse --------------------------------------------------------------------------

    def _floors(self) -> tuple[FloatArray, FloatArray]:
        """The floors and their kinds, for the present parameters."""
        return self.floor, self.floor_kind

    def _column_on_floor(self, kind: float) -> IntArray:
        """For each state, a column in which it is on a floor of this kind, or -1."""
        (floor, kinds), near = self._floors(), 1 + 1e-5 if kind == CHOSEN else _ON_FLOOR
        columns = _core.first_at_floor(self.spreads(), floor, near, MIN_EIGENVALUE, kinds, kind)
        if self.occupancy is None or max(columns.tolist()) < 0:
            return columns
        # A state that has lost its last values in a column may shrink there, but gains nothing.
        kinds = np.where(self.occupancy < self.step_weight / 2, CONSTANT, kinds)
        return _core.first_at_floor(self.spreads(), floor, near, MIN_EIGENVALUE, kinds, kind)

    def _has_few_steps(self, most: float) -> BoolArray:
        if self.occupancy is None:
            return super()._collapsed()
        return _core.has_few_steps(self.occupancy, self.step_weight, most)

    def _is_estimated(self) -> bool:
        return self.floor_kind is not None and self.spread_parameter not in self.frozen

    def _collapsed(self) -> BoolArray:
        if not self._is_estimated():
            return super()._collapsed()
        return self._has_few_steps(MIN_STEPS) | (self._column_on_floor(NUMERICAL) >= 0)

    def diagnoses(self, columns: list[Any]) -> dict[int, str]:
        found = super().diagnoses(columns)
        if not self._is_estimated():
            return found
        if not found and CHOSEN not in self.floor_kind:
            return found
        flat, bound = self._column_on_floor(NUMERICAL), self._column_on_floor(CHOSEN)
        for state, few in enumerate(self._has_few_steps(MIN_STEPS).tolist()):
            column = max(flat[state], bound[state])
            where = name_columns(columns if column < 0 else [columns[column]])
            if few and state in found:
                found[state] = (
                    f"has collapsed onto a few steps of {where}, too few to estimate its spread; "
                    "try fewer states, or mark outliers as missing."
                )
            elif state in found and flat[state] >= 0:
                found[state] = (
                    f"has collapsed onto repeated values of {where}, so a floor sets its spread "
                    f"and the likelihood; try {self.remedy}."
                )
            elif bound[state] >= 0:
                found[state] = (
                    f"has its variance in {where} set by min_covar; try a lower one, or None for "
                    "a floor that follows the data's resolution."
                )
        return found


@dataclass
class FlooredOnScale(Floored):
    """A family whose spread is measured on another scale than the data's, such as that of log x.

    The spacing of rounded data is not even on that scale, so the floor depends on where a state is.
    """

    raw_floor: FloatArray = field(init=False, repr=False, compare=False, default=_UNSET)
    raw_floor_kind: FloatArray = field(init=False, repr=False, compare=False, default=_UNSET)
    raw_floor_mode: FloatArray = field(init=False, repr=False, compare=False, default=_UNSET)

    @abstractmethod
    def centres(self) -> FloatArray:
        """(states, columns): where the states are, in the data's units."""

    def slopes(self, x: FloatArray, spacing: FloatArray) -> FloatArray:
        """The scale's derivative, no nearer than the spacing to where that is infinite."""
        return 1 / np.maximum(x, spacing)

    def with_floors_on(
        self,
        scale: Callable[[FloatArray], FloatArray],
        data: Block,
        correlated: bool = False,
        **values: Any,
    ) -> Self:
        rows = typical_rows(data)
        raw = default_floor(rows, data, sharp_steps=False)
        rows = np.where((raw.kind == CONSTANT) & (rows == rows), raw.mode, rows)
        values["raw_floor"], values["raw_floor_kind"], values["raw_floor_mode"] = raw
        return self.with_floors(default_floor(scale(rows), None, correlated), data, **values)

    def floors_near(self, centres: FloatArray) -> FloatArray:
        if self.raw_floor is None or not (rounded := self.raw_floor_kind == ROUNDING).any():
            return self.floor
        # At the nearest level, so that the floor stays put while a state settles on one.
        spacing, origin = np.sqrt(self.raw_floor / PER_SPACING), self.raw_floor_mode
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            levels = origin + spacing * np.rint((centres - origin) / spacing)
            local = (spacing * self.slopes(levels, spacing)) ** 2 * PER_SPACING
        return np.where(rounded, np.maximum(local, 1e-28), self.floor)

    def _floors(self) -> tuple[FloatArray, FloatArray]:
        if self.raw_floor is None:
            return super()._floors()
        kinds = np.where(self.raw_floor_kind == ROUNDING, ROUNDING, self.floor_kind)
        return self.floors_near(self.centres()), kinds

    def _merged(self, earlier: Self) -> dict[str, FloatArray]:
        return super()._merged(earlier) | self._merged_floors(earlier, "raw_floor")
