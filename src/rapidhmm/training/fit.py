"""One call of ``fit``, from a plan to the fitted parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import numpy as np

from rapidhmm._types import AnyArray, Generator
from rapidhmm.checks import as_generator
from rapidhmm.data.block import Block, is_missing
from rapidhmm.data.dataset import Dataset, greatest_weight
from rapidhmm.distributions import MIN_PROBABILITY
from rapidhmm.engine.passes import each_block
from rapidhmm.parameters import Parameters
from rapidhmm.training import estep
from rapidhmm.training.acceleration import can_accelerate
from rapidhmm.training.batch import Batch
from rapidhmm.training.batching import as_batch
from rapidhmm.training.digest import digest
from rapidhmm.training.em import Record
from rapidhmm.training.estep import EStep, Totals
from rapidhmm.training.init.choice import choose_starts
from rapidhmm.training.init.starts import Starts
from rapidhmm.training.init.subsample import training_sample
from rapidhmm.training.monitor import ConvergenceMonitor, default_tol, has_converged, is_over
from rapidhmm.training.online_state import count_steps
from rapidhmm.training.plan import Plan, lacks_nothing
from rapidhmm.training.progress import Progress
from rapidhmm.training.runs import Runs

if TYPE_CHECKING:
    from rapidhmm.training.checkpoint import Checkpoint

Fitted: TypeAlias = Record[Parameters, Totals]
Data = TypeVar("Data", bound=Dataset)

# Up to this many cells, data that needs converting is converted once for all iterations.
_KEPT_CELLS = 2**23


class Template(NamedTuple):
    """A model with all its values, and what a search needs if they are not yet its start values."""

    model: Parameters
    search: tuple[Block, Generator] | None = None  # a sample of the data


def fit_parameters(
    plan: Plan,
    data: Dataset,
    monitor: ConvergenceMonitor,
    progress: Progress,
    checkpoint: Checkpoint | None = None,
) -> Fitted:
    data, e_step = prepare_data(data, plan.viterbi)
    least = 0.0 if e_step is estep.counting else MIN_PROBABILITY
    if checkpoint and checkpoint.saved:
        start = checkpoint.resume(plan.prepared(digest(data, plan.blank.family), least), monitor)
        start = start.under(plan.constraints)
        if monitor.iter and monitor.converged:
            return Record(start, None, start)
        batch = as_batch([start], [data], e_step, plan.n_threads)
    else:
        template = template_for(plan, data, e_step, least)
        start, batch = template.model, _first_batch(plan, template, data, e_step, progress)
    runs = Runs(batch, plan.accelerates and can_accelerate(start, e_step), monitor.history)

    def is_last(runs: Runs) -> bool:
        if (objective := runs.history[-1].item()) == -np.inf:  # on its own, the E-step says why
            estep.over(data, e_step, runs.record.previous[0], plan.n_threads)
        progress.iterated(objective, runs.record.model)
        return is_over(monitor, objective)

    save = checkpoint.following(runs, monitor) if checkpoint else None
    runs.until(is_last, plan.n_iter - monitor.iter, save)
    last, totals, previous = runs.record
    fitted = Record(last[0], totals and previous.totals_of(totals, 0), previous[0])
    if checkpoint:
        checkpoint.write(fitted.model, monitor, None)
    return fitted


def without_zero_weights(data: Data) -> Data | Block:
    """A sequence that does not count must not be refused as impossible, or shape the start."""
    if data.weights is None or data.weights.all():
        return data
    kept = np.flatnonzero(data.weights)
    return data.take(data.starts[kept], data.lengths[kept], kept)


def prepare_data(data: Data, viterbi: bool) -> tuple[Data | Block, EStep]:
    """The data that counts, and the E-step for it."""
    counted = without_zero_weights(data)
    if counted.states is not None and counted.states.max() < 0:
        counted.states = None
    if block := counted.in_memory(0):
        block.keeps_parts = block.values.size <= _KEPT_CELLS
    if counted.states is not None and counted.states.min() >= 0:
        return counted, estep.counting
    return counted, estep.viterbi if viterbi else estep.baum_welch


def start_values(plan: Plan, data: Dataset, e_step: EStep, converge: bool = False) -> Parameters:
    """A short run of the search may end on a saddle point. To ``converge`` is to go on from it."""
    template = template_for(plan, data, e_step, MIN_PROBABILITY)
    batch = _first_batch(plan, template, data, e_step, None)
    if not (converge and template.search and plan.n_init > 1):
        return batch[0]
    tol = default_tol(count_steps(data), min(1.0, greatest_weight(data)))

    def is_last(runs: Runs) -> bool:
        is_impossible = runs.history[-1].item() == -np.inf  # the caller's E-step says why
        return bool(is_impossible or has_converged(runs.history, tol, is_patient=True))

    runs = Runs(batch, can_accelerate(template.model, e_step)).until(is_last, plan.n_iter)
    return runs.record.previous.opened(frozenset(plan.given))[0]


def _first_batch(
    plan: Plan, template: Template, data: Dataset, e_step: EStep, progress: Progress | None
) -> Batch:
    """A batch that holds the start values alone."""
    if template.search is None:
        return as_batch([template.model], [data], e_step, plan.n_threads)
    sample, rng = template.search

    def search(model: Parameters) -> Batch:
        starts = Starts([model], [sample], plan.given, e_step, plan.n_threads)
        whole = None if len(sample) == len(data) else data
        return choose_starts(plan, starts, whole, [rng], progress)

    if plan.constraints:
        from rapidhmm.training.init.relaxation import constrained_start

        start = constrained_start(plan, template.model, sample, e_step, lambda p: search(p)[0])
    elif (batch := search(template.model)).datasets[0] is data:
        return batch
    else:
        start = batch[0]
    return as_batch([start], [data], e_step, plan.n_threads)


def template_for(plan: Plan, data: Dataset, e_step: EStep, least: float) -> Template:
    seen = digest(data, plan.blank.family)
    template, given = plan.prepared(seen, least), plan.given
    chain, family, n = template.chain, template.family, template.n_states
    _, *timing = chain.components().values()
    is_timed = n == 1 or all(part.is_given(given) for part in timing)
    if (is_complete := lacks_nothing(template)) and is_timed and e_step is not estep.counting:
        return Template(template)

    gaps = (is_missing(block.values).all() for block in each_block(1, seen))
    if not is_complete and is_missing(seen.values[0]).all() and all(gaps):
        raise ValueError("every value in X is missing, so there is nothing to fit.")
    rng = as_generator(plan.random_state)
    sample = training_sample(data, n, not chain.can_start_and_end_anywhere, rng)
    neutral = family.initial(template.observed(sample), n)
    template = template.replaced(family=family.with_values(neutral | family.values()).checked(n))
    plan.check_width(template, seen)
    template = template.under(plan.constraints) if plan.constraints else template
    if e_step is estep.counting:
        return Template(_count(template, given, seen, sample))
    return Template(template, (sample, rng))


def _count(
    template: Parameters, given: Mapping[str, AnyArray], data: Block, sample: Block
) -> Parameters:
    """The first estimate from known states. Most families need no other."""
    assert data.states is not None
    assert sample.states is not None
    for block, path, previous in template.along(data, data.states):
        logs = template.chain.log_probabilities(path, block, previous)
        estep.require_possible_labels(block, logs)
    family = template.family
    if family.estimated_values().keys() - given.keys():
        gamma = np.eye(template.n_states)[sample.states]
        family = family.seeded_but_for(frozenset(given), template.observed(sample), gamma)
    start = template.replaced(family=family)
    return estep.m_step(start, estep.count_path(start, data, data.states))
