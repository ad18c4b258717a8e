"""A model's parameters as attributes, and their way from there to the kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rapidhmm import _core
from rapidhmm._types import (
    AnyArray,
    ArrayLike,
    BoolArray,
    ByParameter,
    Data,
    Generator,
    Lengths,
    Seed,
)
from rapidhmm.chains.chain import END_SPEC, Chain
from rapidhmm.chains.fixed import FixedTransitions, Start
from rapidhmm.chains.homogeneous import HomogeneousChain
from rapidhmm.chains.markov import MarkovChain
from rapidhmm.chains.stationary_start import StationaryStart
from rapidhmm.chains.topology import read_topology
from rapidhmm.checks import as_floats, as_generator, check_choice, check_count, is_users
from rapidhmm.compat import overrides
from rapidhmm.components.specs import Shown, Spec
from rapidhmm.data.arguments import read_state_names
from rapidhmm.data.block import Block
from rapidhmm.data.columns import Columns
from rapidhmm.data.reading import Expected, are_large_maps, is_collection, read_sequences
from rapidhmm.emissions.base import Emissions
from rapidhmm.engine.threads import count_threads
from rapidhmm.errors import NotFittedError
from rapidhmm.inference.short import NO_SHORTCUT, make_shortcut
from rapidhmm.model.estimator import Estimator
from rapidhmm.model.store import Store
from rapidhmm.model.watch import watch
from rapidhmm.parameters import Parameters
from rapidhmm.training.online_state import OnlineState
from rapidhmm.training.report import FitReport

if TYPE_CHECKING:
    from rapidhmm.components.constraints import Constraints

# The transitions are a dense matrix, of 2 GB at this size, and a fit holds several.
MAX_STATES = 2**14


_INPUT_COLUMNS = {"input_columns": Spec("", ())}  # the names of all the columns of X


@dataclass(slots=True)
class _Ready:
    """The parameters as checked, with the store's values that they were made from."""

    values: Mapping[str, AnyArray]
    parameters: Parameters
    has_changed: Callable[[], bool]  # whether a setting has been edited in place since
    shortcut: _core.Shortcut | None = None


class ParameterHolder(Estimator):
    """Shows each parameter as an attribute with a trailing underscore, and keeps them checked."""

    n_components: int
    random_state: Seed
    topology: str | ArrayLike
    startprob_prior: ArrayLike
    transmat_prior: ArrayLike
    n_jobs: int | None
    state_names: Sequence[str] | None = None
    start: str = "free"
    start_covariates: Columns | None = None
    fixed: ByParameter = None
    tied: ByParameter = None

    # hmmlearn's methods that this class never calls, with the way to port an override of each.
    _uncalled = overrides.UNCALLED

    _store: Store
    _columns: tuple[str, ...] | None = None
    _online: OnlineState | None = None
    _report: FitReport | None = None  # of the fit that the parameters come from
    _ready: _Ready | None = None

    def _keep_settings(self, arguments: dict[str, Any]) -> None:
        self._store = Store()
        super()._keep_settings(arguments)
        overrides.check_class(type(self), self._uncalled, self._specs)

    def __sklearn_is_fitted__(self) -> bool:
        return all(name in self._store for name in self._required())

    def _family(self) -> Emissions:
        """The family with its settings, but no parameters."""
        raise NotImplementedError

    def _components(self) -> dict[str, Any]:
        """The chain's, by role, with their settings but no parameters."""
        transitions = FixedTransitions(prior=self.transmat_prior)
        return {"start": self._blank_start(), "transitions": transitions}

    def _blank_start(self) -> Start:
        if self.start == "free" and self.start_covariates is None:
            return Start(self.startprob_prior)
        from rapidhmm.chains.logit_start import LogitStart

        is_free = check_choice("start", self.start, ("free", "stationary")) == "free"
        covariates = () if self.start_covariates is None else self.start_covariates
        driven = LogitStart(self.startprob_prior, covariates=covariates)
        if not driven.declared_columns():
            return (Start if is_free else StationaryStart)(self.startprob_prior)
        if not is_free:
            raise ValueError("start must be 'free' when start_covariates drive it.")
        return driven

    def _constraints(self) -> Constraints | None:
        """None if nothing is constrained, and the start is one free distribution."""
        is_plain = self.start == "free" and self.start_covariates is None
        if self.fixed is None and self.tied is None and is_plain:
            return None
        from rapidhmm.components.constraints import read_constraints

        constraints = read_constraints(self.fixed, self.tied, self._specs(), self._places_shown)
        return constraints if constraints.names or not is_plain else None

    def _places_shown(self, name: str, shape: tuple[int, ...]) -> Shown | None:
        """If an attribute is shown in this shape, but kept in another."""
        return None

    def _chain(self, n_states: int, components: dict[str, Any]) -> Chain:
        kind = HomogeneousChain if components["transitions"].is_fixed else MarkovChain
        return kind(n_states, **components)

    def _specs(self) -> dict[str, Spec]:
        """Every parameter's declaration, by name."""
        parts = self._components()
        specs = {n: spec for part in parts.values() for n, spec in part.specs().items()}
        theirs = {"endprob": END_SPEC, **self._family().specs()}
        for name in specs.keys() & theirs.keys():
            raise ValueError(f"The transitions and the emissions both have a parameter {name!r}.")
        reads_columns = not parts["transitions"].is_fixed or parts["start"].declared_columns()
        return specs | theirs | (_INPUT_COLUMNS if reads_columns else {})

    def _required(self) -> list[str]:
        """The parameters without which the model cannot score."""
        return [name for name, spec in self._specs().items() if spec.letter]

    def _topology(self) -> tuple[BoolArray, BoolArray]:
        return read_topology(self.topology, self._n_states())

    def _blank(self) -> Parameters:
        """The components with their settings and the topology, but no parameters."""
        n, parts = self._n_states(), self._components()
        for role, allowed in zip(parts, self._topology(), strict=False):
            parts[role] = parts[role].with_values({"allowed": allowed})
        chain = self._chain(n, parts)
        chain.model_name = type(self).__name__
        return Parameters(chain, self._family())

    def _count_parameters(self) -> int:
        raise NotImplementedError

    def _generator(self, random_state: Seed) -> Generator:
        return as_generator(self.random_state if random_state is None else random_state)

    def _n_states(self) -> int:
        return check_count("n_components", self.n_components, most=MAX_STATES)

    def _parameters(self) -> Parameters:
        """The parameters, checked and prepared once for as long as nothing changes."""
        values, ready = self._store.current(), self._ready
        if ready is not None and ready.values is values and not ready.has_changed():
            return ready.parameters
        parameters = self._checked_parameters(values)
        has_changed = watch(
            *map(vars(self).get, ("emissions", "transitions", "covariates", "start_covariates"))
        )
        self.__dict__["_ready"] = _Ready(values, parameters, has_changed)
        return parameters

    def _shortcut(self) -> _core.Shortcut:
        """For short arrays. It takes none until `_parameters` has checked the present values."""
        ready = self._ready
        if ready is None or ready.values is not self._store.current() or ready.has_changed():
            return NO_SHORTCUT
        if ready.shortcut is None:
            ready.shortcut = self._make_shortcut(ready.parameters)
        return ready.shortcut

    def _make_shortcut(self, parameters: Parameters) -> _core.Shortcut:
        if is_users(type(self)):  # whose methods must all be called
            return NO_SHORTCUT
        try:  # the general path refuses these settings
            count_threads(self.n_jobs)
            self._check_width(parameters, Block(np.empty((1, parameters.n_columns))))
        except ValueError:
            return NO_SHORTCUT
        return make_shortcut(parameters)

    def _learnt(self) -> Parameters:
        """What a fit changes and a file holds. A model may score with something made from it."""
        return self._parameters()

    def _checked_parameters(self, values: Mapping[str, AnyArray]) -> Parameters:
        self._require(*self._required())
        return self._blank().taking(values).named(values.get("input_columns")).checked()

    def _timing(self, with_start: bool = False) -> Chain:
        """The chain, for what needs no emissions and perhaps no start."""
        parts = list(self._components().values())[not with_start :]
        self._require(*(name for name in self._required() if any(name in p.specs() for p in parts)))
        values = self._store.current()
        return self._blank().taking(values).named(values.get("input_columns")).chain.checked()

    def _require(self, *names: str) -> None:
        for name in names:
            if name not in self._store:
                raise NotFittedError(f"{name}_ is not set. Call fit, or assign it.")

    def _state_names(self) -> tuple[str, ...] | None:
        return read_state_names(self.state_names, self._n_states())

    def _read(
        self, X: Data, lengths: Lengths, method: str | None = None
    ) -> tuple[Parameters, Block]:
        """``method`` names a caller that takes only one sequence."""
        parameters = self._parameters()
        data = read_sequences(X, lengths, self._expected(parameters), method=method)
        self._check_width(parameters, data)
        return parameters, data

    def _expected(self, parameters: Parameters) -> Expected:
        """What the model knows of its data."""
        expected = parameters.expected
        return (
            expected
            if expected.names or not self._columns
            else expected._replace(names=self._columns)
        )

    def _width(self) -> int:
        return self._parameters().n_columns

    def _reads_in_parts(self, X: Data, *others: Any) -> bool:
        """Whether ``X`` is a collection, or memory maps that are best read as one."""
        if are_large_maps(X) and all(other is None for other in others):
            return type(self)._read is ParameterHolder._read
        return is_collection(X)

    def _check_width(self, parameters: Parameters, data: Block) -> None:
        if data.values.shape[1] != parameters.n_columns:
            advice = " If each row is a sequence, pass np.asarray(X)[:, :, None]."
            raise ValueError(
                f"X has {data.n_columns} columns, but the model takes {parameters.n_columns}."
                + (advice if parameters.n_columns == 1 else "")
            )

    def _deriving(self, attribute: str) -> str | None:
        """The role of the component that works an attribute out from the parameters, if any."""
        parts = self._components().items()
        return next((role for role, part in parts if attribute[:-1] in part.derived_names), None)

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_"):
            if name[:-1] in self._store and not (
                name == "startprob_" and self._blank_start().is_stationary
            ):
                return self._store.lend(name[:-1])
            if name == "n_parameters_":
                return self._count_parameters()
            if name == "n_features_in_":
                return self._width()
            if name == "feature_names_in_" and self._columns:
                return np.array(self._columns, object)
            if role := self._deriving(name):
                value = vars(self._timing(role == "start"))[role].derived()[name[:-1]][1].copy()
                value.flags.writeable = False  # an edit would not reach what it follows from
                return value
            if name[:-1] in self._specs():
                raise NotFittedError(f"{name} is not set. Call fit, or assign it.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._uncalled:
            overrides.refuse(type(self), name, self._uncalled[name])
        if name == "_covars_" and "covars" in self._specs():
            raise AttributeError("_covars_ is private to hmmlearn. Assign covars_.")
        self.__dict__["_ready"] = None  # any setting may change what the parameters mean
        is_public = not name.startswith("_") and name != "monitor_" and name not in self._defaults()
        specs = self._specs() if is_public and (name[-1] == "_" or not is_users(type(self))) else {}
        if name in specs:
            raise AttributeError(f"{name} is a parameter, so it is assigned as {name}_.")
        if specs and name[-1] == "_" and name[:-1] not in specs and self._deriving(name):
            raise ValueError(f"{name} follows from the other parameters, so it cannot be set.")
        if name[-1:] != "_" or (spec := specs.get(name[:-1])) is None:
            return super().__setattr__(name, value)
        if value is not None:
            value = as_floats(name, value) if spec.letter or spec.axes else _as_labels(value)
        self._store.assign(name[:-1], value)
        self.__dict__["_report"] = None
        return None

    def __delattr__(self, name: str) -> None:
        if name.endswith("_") and name[:-1] in self._store:
            self._store.assign(name[:-1], None)
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(f"{name}_" for name in self._store.current())]

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, which names no private class. A shallow copy gets a store of its own."""
        return vars(self) | {
            "_store": (self._store.current(), self._store.assigned()),
            "_ready": None,
            "_online": self._online and self._online.plain(),
            "_report": self._report and vars(self._report),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = vars(self)
        own.update(state, _store=Store.unpickled(*state["_store"]))
        if not is_users(type(self)):  # a setting that is newer than the pickle has its default
            own.update({n: v for n, v in self._defaults().items() if n not in dir(self)})
        own["_report"] = self._report and FitReport(**state["_report"])
        own["_online"] = self._online and OnlineState.from_plain(state["_online"])
        if memory := own.pop("_memory", None):
            own["_online"] = OnlineState.from_version_0_1(memory)


def _as_labels(value: Any) -> AnyArray:
    """The items of a list stay whole, as the levels of each factor must."""
    if isinstance(value, list | tuple) and any(isinstance(item, list | tuple) for item in value):
        items = (tuple(item) if isinstance(item, list) else item for item in value)
        return np.fromiter(items, object, len(value))
    return np.asarray(value)
