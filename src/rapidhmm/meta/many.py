"""One model for each of many data sets."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rapidhmm._types import Data, Lengths
from rapidhmm.distributions import MIN_PROBABILITY
from rapidhmm.engine.threads import count_threads, map_in_order
from rapidhmm.model.hmm import HMM
from rapidhmm.training import estep, fit, many

Model = TypeVar("Model", bound=HMM)


class Arguments(NamedTuple):
    """Of one call of ``fit``."""

    X: Data
    lengths: Lengths = None
    sample_weight: Any = None


def fit_many(model: Model, datasets: Iterable[Any], n_jobs: int | None = None) -> list[Model]:
    """Fit a copy of a model to each of many data sets, such as one for each customer or window.

    Each copy is fitted as by its own ``fit``, with the same search for start values. Small data
    sets share the passes of EM, which is many times as fast as a loop.

    Parameters
    ----------
    model : HMM
        Gives the settings, and any start values that you assigned. It is not changed.
    datasets : iterable
        Each item is an ``X``, or a tuple ``(X, lengths)``, as ``fit`` takes them.
    n_jobs : int, optional
        How many threads share the work; -1 for one on each core. By default the model's own
        ``n_jobs``. The results do not depend on it.

    Returns
    -------
    list of HMM
        The fitted copies, in the order of ``datasets``.

    Warns
    -----
    DegenerateFitWarning, ConvergenceWarning
        One of each kind at most, which names the data sets.

    Examples
    --------
    >>> import numpy as np
    >>> from rapidhmm import GaussianHMM, fit_many
    >>> rng = np.random.default_rng(0)
    >>> series = [rng.normal(np.repeat([0, high], 50), 0.1) for high in (3, 5, 8)]
    >>> models = fit_many(GaussianHMM(2, random_state=0), series)
    >>> [round(model.means_.max()) for model in models]
    [3, 5, 8]
    """
    if not isinstance(model, HMM):
        raise ValueError(f"model must be a model, such as GaussianHMM(3), not {model!r:.60}.")
    if isinstance(datasets, Mapping):
        raise ValueError("datasets is a dict, but must be a list. Pass datasets.values().")
    if isinstance(datasets, str) or hasattr(datasets, "columns") or not np.iterable(datasets):
        kind = type(datasets).__name__
        raise ValueError(f"datasets must be a list of data sets, not a {kind}.")
    calls = [_arguments(number, item) for number, item in enumerate(datasets)]
    return fit_copies(model, calls, "datasets[{}]".format, n_jobs)


def _arguments(number: int, item: Any) -> Arguments:
    if not (isinstance(item, tuple) and len(item) == 2):
        return Arguments(item)
    if hasattr(item[1], "columns") or (np.isscalar(item[0]) and not isinstance(item[0], str)):
        raise ValueError(
            f"datasets[{number}] is a pair, which must be (X, lengths). For a groupby, pass "
            "[frame for _, frame in groups], without the ids; for two sequences, a list."
        )
    return Arguments(*item)


def fit_copies(
    model: Model, calls: Sequence[Arguments], name: Callable[[int], str], n_jobs: int | None = None
) -> list[Model]:
    """``name`` gives a call's name in messages."""
    n_threads = count_threads(model.n_jobs if n_jobs is None else n_jobs)
    if not model._fits_in_company():
        return [_fit_alone(model, call, name(number)) for number, call in enumerate(calls)]
    with np.errstate(under="ignore"):
        fitter = _Fitter(model, calls, name)
    found: dict[int, list[Warning]] = {}
    for own in map_in_order(fitter.fit, fitter.tasks(), n_threads):
        found |= own
    for kind in dict.fromkeys(type(warning) for own in found.values() for warning in own):
        each = {n: warning for n in sorted(found) for warning in found[n] if type(warning) is kind}
        first, *others = each
        shown = ", ".join(map(name, others[:5])) + (" and more" if len(others) > 5 else "")
        rest = f" There are such warnings for {len(others)} others: {shown}." if others else ""
        warnings.warn(kind(f"For {name(first)}: {each[first]}{rest}"), stacklevel=3)
    return fitter.copies


def _fit_alone(model: Model, call: Arguments, name: str) -> Model:
    weights = {} if call.sample_weight is None else {"sample_weight": call.sample_weight}
    with _named(name):
        return deepcopy(model).fit(call.X, call.lengths, **weights)


@contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        error.add_note(f"This was in fitting {name}.")
        raise


class _Fitter:
    """Reads and checks every data set before it fits any."""

    def __init__(self, model: Any, calls: Sequence[Arguments], name: Callable[[int], str]) -> None:
        self.model, self.name, self.plan = model, name, model._plan()
        self.copies: list[Any] = model._copies(len(calls))
        self.datasets, self.counted, self.templates = [], [], {}
        try:
            for number, (X, lengths, weights) in enumerate(calls):
                data = model._open_to_fit(self.plan, X, lengths, None, weights)
                counted, e_step = fit.prepare_data(data, self.plan.viterbi)
                self.datasets.append(data)
                self.counted.append(counted)
                if e_step is estep.baum_welch and counted.in_memory(0) and self.plan.n_iter:
                    template = fit.template_for(self.plan, counted, e_step, MIN_PROBABILITY)
                    self.templates[number] = template
        except ValueError:
            with _named(name(number)):
                raise

    def tasks(self) -> list[list[int]]:
        shared = list(many.shared_stacks(self.templates, self.counted, self.plan.n_init))
        alone = set(range(len(self.copies))).difference(*shared)
        return shared + [[number] for number in sorted(alone)]

    def fit(self, numbers: list[int]) -> dict[int, list[Warning]]:
        if len(numbers) > 1:
            try:
                return self._fit_together(numbers)
            except ValueError:  # one at a time, the error names its data set and its step
                pass
        found = {}
        for number in numbers:
            copy = self.copies[number]
            with _named(self.name(number)):
                found[number] = copy._fit_to(copy._plan(), self.datasets[number], None)
        return found

    def _fit_together(self, numbers: list[int]) -> dict[int, list[Warning]]:
        monitors = [self.model._next_monitor(self.datasets[number]) for number in numbers]
        templates = [self.templates[number] for number in numbers]
        datasets = [self.counted[number] for number in numbers]
        tols, found = np.array([monitor.tol for monitor in monitors]), {}
        with np.errstate(under="ignore"):
            fits = many.fit_together(self.plan, templates, datasets, tols, self.model.tol is None)
        for number, monitor, (fitted, history) in zip(numbers, monitors, fits, strict=True):
            monitor.history.extend(history)
            monitor.iter, data = len(history), self.datasets[number]
            found[number] = self.copies[number]._conclude(self.plan, data, fitted, monitor)
        return found
