"""The settings ``fixed`` and ``tied``: reading them, and making values obey them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from rapidhmm._types import AnyArray, BoolArray, FloatArray, IntArray
from rapidhmm.checks import SUM_TOLERANCE, as_floats, describe_entry, first_place, require
from rapidhmm.components.base import Component
from rapidhmm.components.coordinates import HELD, Coordinates, Entries, Part, numbered
from rapidhmm.components.domains import Domain
from rapidhmm.components.specs import Shown, Spec, describe_axes

# Of the coordinates that are differentiated together. Their curvatures are a dense matrix.
MAX_COORDINATES = 2048


class Constraint(NamedTuple):
    """What holds for one parameter, in its shape."""

    fixed: FloatArray  # NaN where it is not
    labels: IntArray  # positive, and equal, where entries are tied
    keys: IntArray
    entries: Entries

    @property
    def binds(self) -> BoolArray:
        return np.asarray((self.labels > 0) | (self.fixed == self.fixed))


class Constraints:
    """Fixed and tied entries, by parameter. Their shapes are checked once there are values."""

    def __init__(self, fixed: Mapping[str, FloatArray], tied: Mapping[str, Any]) -> None:
        self.fixed, self.tied, self.names = fixed, tied, frozenset({*fixed, *tied})
        self._known: dict[Any, Any] = {}  # what follows from shapes and zeros, which a fit keeps

    def without(self, names: Container[str]) -> Constraints:
        both = self.fixed, self.tied
        return Constraints(*({n: v for n, v in own.items() if n not in names} for own in both))

    def wholly_fixed(self, components: Iterable[Component]) -> dict[str, FloatArray]:
        """The parameters that a fit can simply take as given and frozen, with their values."""
        found = {}
        for component in components:
            for name, spec in component.specs().items():
                value = self.fixed.get(name, np.array(np.nan))
                if spec.can_read(value) and (value == value).all() and component.can_freeze(name):
                    found[name] = np.array(value, order="C")
        return found

    def on(self, component: Component, name: str) -> Constraint:
        shape = component.values()[name].shape
        if (name, shape) not in self._known:
            spec, support = component.specs()[name], component.support(name, {})
            fixed = _shaped("fixed", name, self.fixed.get(name, np.array(np.nan)), shape, spec)
            labels = _shaped("tied", name, self.tied.get(name, np.array(0)), shape, spec)
            fixed, labels = _resolved(name, spec.domain, fixed, labels.astype(np.int64), support)
            keys = numbered(spec.domain, support & (fixed != fixed), labels)
            self._known[name, shape] = Constraint(fixed, labels, keys, Entries(spec.domain, keys))
        constraint: Constraint = self._known[name, shape]
        return constraint

    def imposed(self, component: Part) -> Part:
        """A copy that obeys, with values near its own; or the component itself, if it does."""
        values, changes = component.values(), {}
        for name in sorted(self.names & values.keys()):
            (fixed, _, _, entries), value = self.on(component, name), values[name]
            new = np.where(fixed == fixed, fixed, value)
            own = new.ravel()
            is_tied = np.array_equal(own[entries.places], own[entries.firsts][entries.numbers])
            if is_tied and np.array_equal(new, value):
                continue
            changes[name] = new = entries.domain.repaired(entries.pooled(new), entries.is_free)
            try:
                entries.domain.check(f"{name}_", new)
            except ValueError as error:
                raise ValueError(f"{name}_ cannot obey fixed and tied: then {error}") from None
        return component.with_values(changes) if changes else component

    def entries(self, component: Component, name: str, support: BoolArray) -> Entries:
        """A parameter's coordinates, given which of its entries are estimated at all."""
        domain, labels = component.specs()[name].domain, np.zeros(support.shape, np.int64)
        if name in self.names:
            fixed, labels, *_ = self.on(component, name)
            is_tied_in = (labels > 0) & np.isin(labels, labels[support])
            support = (support | is_tied_in) & (fixed != fixed)
        return Entries(domain, numbered(domain, support, labels))

    def coordinates(self, component: Component, is_joined: bool) -> Coordinates | None:
        """Those that the component's own M-step cannot be trusted with, if there are any.

        They are the constrained entries, and all that share a term of the log-likelihood with one.
        """
        values = component.estimated_values()
        key = (is_joined, component.frozen, *((name, v.shape) for name, v in values.items()))
        if key not in self._known:
            self._known[key] = self._coordinates(component, values, is_joined)
        coordinates: Coordinates | None = self._known[key]
        return coordinates

    def _coordinates(
        self, component: Component, values: Mapping[str, AnyArray], is_joined: bool
    ) -> Coordinates | None:
        names = self.names & values.keys() - component.frozen
        if not names and not is_joined:
            return None
        require_declared(component, "fixed and tied")
        groups, entries = component.independent_groups(), {}
        # Pooling the estimate from a row of counts is exact, unless a tie joins two rows.
        exact = {
            n
            for n in names
            if n in component.counted() and self.on(component, n).entries.crossing is None
        }
        bound = [groups[name][self.on(component, name).binds] for name in names - exact]
        for name in (name for name in values if name not in component.frozen):
            is_bound = is_joined | np.isin(groups[name], np.concatenate([[HELD], *bound]))
            domain = component.specs()[name].domain
            if name in names:
                keys = self.on(component, name).keys
            else:
                keys = numbered(domain, component.support(name, {}))
            entries[name] = Entries(domain, np.where(is_bound, keys, HELD))
        coordinates = Coordinates(component, entries, is_joined)
        if coordinates.size > MAX_COORDINATES:
            raise ValueError(
                f"fixed and tied bear on {coordinates.size} values of {type(component).__name__}, "
                f"but the limit is {MAX_COORDINATES}. To hold a whole parameter, use params."
            )
        return coordinates


def read_constraints(
    fixed: Any,
    tied: Any,
    specs: Mapping[str, Spec],
    places_shown: Callable[[str, tuple[int, ...]], Shown | None],
) -> Constraints:
    values: dict[str, FloatArray] = {}
    labels: dict[str, Any] = {}
    for name, value in _by_name("fixed", fixed, specs).items():
        array = as_floats(f"fixed['{name}_']", value)
        values[name] = _as_kept(f"fixed['{name}_']", array, places_shown(name, array.shape))
    for name, value in _by_name("tied", tied, specs).items():
        if not isinstance(value, bool | np.bool_):
            array = as_floats(f"tied['{name}_']", value)
            valid = (array >= 0) & (array < 2**53) & (array == np.floor(array))
            require(f"tied['{name}_']", array, valid, "a positive whole number, or 0 if it is free")
            array, places = np.where(array, array, np.nan), places_shown(name, array.shape)
            labels[name] = np.nan_to_num(_as_kept(f"tied['{name}_']", array, places))
        elif value and "state" not in specs[name].axes:
            raise ValueError(f"tied['{name}_'] is True, but {name}_ has no axis of states.")
        elif value:
            labels[name] = True
    return Constraints(values, labels)


def _as_kept(name: str, shown: FloatArray, layout: Shown | None) -> FloatArray:
    """From the shape in which a model shows a parameter. NaN stands for no constraint."""
    if layout is None:
        return shown
    places, shape = layout
    kept = np.full(places.max() + 2, np.nan)
    np.fmax.at(kept, places, shown)
    kept[-1] = 0
    agrees = (shown != shown) | (shown == kept[places])
    require(name, shown, agrees, "consistent with the other entries, under this covariance_type")
    return kept[:-1].reshape(shape)


def rebased(
    name: str, fixed: FloatArray, labels: IntArray, old: IntArray, new: IntArray
) -> tuple[FloatArray, IntArray]:
    """Constraints on (..., states, covariates) slopes of logits, against other reference states."""
    fixed, labels, spare = fixed.copy(), labels.copy(), count(labels.max() + 1)
    for *row, column in np.ndindex(*old.shape, fixed.shape[-1]):
        if (before := old[tuple(row)]) == (after := new[tuple(row)]):
            continue
        values, own = (array[(*row, slice(None), column)] for array in (fixed, labels))
        values[before] = 0
        is_tied_outside = np.isin(labels, own[own > 0]).sum() > np.count_nonzero(own)
        if is_tied_outside or (np.isnan(values[after]) and np.nan_to_num(values).any()):
            raise ValueError(
                f"{name}_ is fixed or tied against a state that this order would replace as the "
                "logit's reference. Keep that state before the others."
            )
        if np.isnan(values[after]):  # the slopes that were zero stay equal
            were_zero, with_new = values == 0, (own == own[after]) & (own > 0)
            own[:] = np.where(were_zero, next(spare) * (were_zero.sum() > 1), own * ~with_new)
            values[:] = np.where(with_new, 0, np.nan)
        else:
            values -= values[after]
        values[after] = np.nan
    return fixed, labels


def require_declared(component: Component, feature: str) -> None:
    """Refuse a user's component whose own M-step keeps constraints that nothing else can know."""
    if component.n_free_parameters() < sum(component.free_parameters({}).values()):
        raise NotImplementedError(
            f"{feature} cannot allow for the constraints that n_free_parameters counts in "
            f"{type(component).__name__}. Declare only its free values as parameters."
        )


def _by_name(setting: str, given: Any, specs: Mapping[str, Spec]) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{setting} must be a dict from parameters' names to arrays, not {given!r:.60}."
        )
    known, found = [f"{name}_" for name, spec in specs.items() if spec.letter], {}
    for key, value in given.items():
        name = str(key).removesuffix("_")
        if f"{name}_" not in known or name in found:
            raise ValueError(
                f"{setting} has the key {key!r}, but each must be another of {', '.join(known)}."
            )
        if any(isinstance(label, str) for label in getattr(value, "columns", ())):
            raise ValueError(
                f"{setting}[{key!r}] is a frame, whose labels would be ignored. Put its columns in "
                "the model's order, and pass its to_numpy()."
            )
        found[name] = value
    return found


def _in_shape(array: AnyArray, shape: tuple[int, ...]) -> AnyArray | None:
    """One number stands for all, and axes of size 1 may be left out."""
    if not array.ndim:
        return np.broadcast_to(array, shape)
    fits = [size for size in array.shape if size != 1] == [size for size in shape if size != 1]
    return array.reshape(shape) if fits and array.ndim <= len(shape) else None


def _shaped(setting: str, name: str, given: Any, shape: tuple[int, ...], spec: Spec) -> AnyArray:
    if given is True:
        of_one = tuple(1 if at == spec.axes.index("state") else n for at, n in enumerate(shape))
        return np.broadcast_to(1 + numbered(spec.domain, np.ones(of_one, bool)), shape)
    if (array := _in_shape(given, shape)) is None:
        raise ValueError(
            f"{setting}['{name}_'] has shape {given.shape}, but must have {shape}: "
            f"{describe_axes(spec.axes)}."
        )
    return array


def _resolved(
    name: str, domain: Domain, fixed: FloatArray, labels: IntArray, support: BoolArray
) -> tuple[FloatArray, IntArray]:
    """With all that the two settings imply: a tie to a fixed entry fixes, and so on."""
    in_fixed, in_tied = f"fixed['{name}_']", f"tied['{name}_']"
    if domain.is_symmetric:
        both = np.fmax(fixed, fixed.swapaxes(-1, -2)), np.maximum(labels, labels.swapaxes(-1, -2))
        require(in_fixed, fixed, ~(fixed < both[0]), "equal to its mirror image, or NaN")
        require(in_tied, labels, (labels == both[1]) | (labels == 0), "equal to its mirror image")
        fixed, labels = both
    never = "as the model does not estimate that entry"
    require(in_fixed, fixed, support | ~(abs(fixed) > 0), f"NaN or 0, {never}")
    numbers = np.unique(np.append(0, labels), return_inverse=True)[1][1:].reshape(labels.shape)
    is_estimated = np.bincount(numbers[support], minlength=numbers.max() + 1) > 0
    if (clash := ~support & (numbers > 0) & is_estimated[numbers]).any():
        entry = describe_entry(f"{name}_", first_place(clash))
        raise ValueError(f"{in_tied} ties {entry} to another, but cannot, {never}.")
    shared = np.full(numbers.max() + 1, np.nan)
    np.fmax.at(shared, numbers, fixed)
    shared[0] = np.nan
    require(in_fixed, fixed, ~(fixed < shared[numbers]), "equal to the entries that it is tied to")
    fixed = np.fmax(fixed, shared[numbers])
    if domain.sums_to_one:
        require(in_fixed, fixed, ~((fixed < 0) | (fixed > 1)), "a probability, or NaN")
        sums = np.nansum(fixed, axis=-1, keepdims=True)
        is_open = (support & (fixed != fixed)).any(axis=-1, keepdims=True)
        if (wrong := (sums > 1 + SUM_TOLERANCE) | ~is_open & (sums < 1 - SUM_TOLERANCE)).any():
            place = first_place(wrong)
            raise ValueError(
                f"{describe_entry(in_fixed, place[:-1])} sums to {sums[place]:.8g}, not 1."
            )
        if (is_left_nothing := (sums > 1 - 1e-12) & (fixed != fixed)).any():
            return _resolved(name, domain, np.where(is_left_nothing, 0, fixed), labels, support)
    return fixed, np.where(support & (fixed != fixed), numbers, 0)
