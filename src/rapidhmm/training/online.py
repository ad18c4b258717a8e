"""Stepwise EM (Liang and Klein 2009): an E-step on each batch, and an M-step on a running average.

The average is held on the scale of all the steps seen, so a prior weighs against it as it would
against those steps in one fit.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from rapidhmm._types import AnyArray
from rapidhmm.chains.chain import Chain, ChainTotals, Outputs
from rapidhmm.chains.homogeneous import HomogeneousChain
from rapidhmm.checks import check_number
from rapidhmm.data.block import Block
from rapidhmm.data.dataset import greatest_weight
from rapidhmm.distributions import MIN_PROBABILITY
from rapidhmm.emissions.base import Emissions
from rapidhmm.engine import passes
from rapidhmm.parameters import Parameters
from rapidhmm.training import estep, fit, report
from rapidhmm.training.estep import Totals
from rapidhmm.training.online_state import OnlineState, Snapshot, count_steps
from rapidhmm.training.plan import Plan

# Statistics that were lost are made again from so many draws for each step that they stood for.
_DRAWS_PER_STEP, _MIN_DRAWS = 20, 20_000
# Start values from fewer steps than this, for each state, are chosen again when more have come.
_STEPS_TO_START = 100
# If more of the recent steps than this began a sequence, single steps are a habit and no accident.
_MAX_SHARE_OF_STARTS = 0.75


def check_step(decay: float, step_size: float | None) -> None:
    if check_number("decay", decay, 0.5) > 1:
        raise ValueError(f"decay is {decay}, but must be from 0.5 to 1.")
    if step_size is not None and not 0 < check_number("step_size", step_size) <= 1:
        raise ValueError(f"step_size is {step_size}, but must be above 0 and at most 1.")


def next_step(
    n_seen: float, n_new: float, decay: float, step_size: float | None
) -> tuple[float, float]:
    """A batch's share of the running average, and how much data the average then stands for."""
    n_all = n_seen + n_new
    if step_size is None:
        return (n_new / n_all) ** decay, n_all
    return max(step_size, n_new / n_all), min(n_all, n_new / step_size)


def learn_from_batch(
    plan: Plan,
    data: Block,
    present: Parameters | None,
    seen: OnlineState | None,
    assigned: Mapping[str, AnyArray],
    decay: float,
    step_size: float | None,
) -> tuple[Parameters, OnlineState]:
    """Carry on from ``present``, or start as a fit does.

    A few steps can leave two states alike, or one on a single point, and EM never recovers from
    that. So the first batches are kept, and it starts again from them each time that they double.
    """
    fitted, after = _step(plan, data, present, seen, assigned, decay, step_size)
    enough = _STEPS_TO_START * fitted.n_states
    if data.states is not None or data.weights is not None or fitted.n_states == 1:
        return fitted, after
    if present is None:
        if len(data) < enough and fitted.family.estimated_values().keys() - plan.given.keys():
            first = _joined(data)
            after.early = first.values, first.lengths, first.columns, dict(plan.given), len(data)
    elif seen and seen.early and seen.is_behind(present):
        values, lengths, columns, given, n_used = seen.early
        early = _joined(Block(values, lengths), data)
        early.columns = columns
        if len(early) >= min(2 * n_used, enough):
            alphabets = {
                n: v for n, v in fitted.values().items() if n.endswith(("symbols", "levels"))
            }
            afresh = replace(plan, given={**given, **alphabets})  # which keep their order
            fitted, after = _step(afresh, _joined(early), None, None, assigned, decay, None)
            n_used = len(early)
        if len(early) < enough:
            after.early = early.values, early.lengths, columns, given, n_used
    return fitted, after


def unsound_parts(fitted: Parameters, seen: OnlineState, data: Block) -> list[str]:
    """What a fit would warn of in the running statistics, once they stand for enough steps."""
    unit = greatest_weight(data)
    if seen.totals is None or seen.n_steps < _STEPS_TO_START * fitted.n_states * unit:
        return []
    counts = seen.totals.chain.counts
    if len(data) == 1 < fitted.n_states and counts[-1].sum() > _MAX_SHARE_OF_STARTS * counts.sum():
        return [
            "partial_fit is being given one step at a time. Each batch is a sequence of its own, "
            "so it sees no transition. Pass long batches, or use stream() to follow one series."
        ]
    return report.report_on(fitted, seen.totals.chain, data).warnings


def _joined(*batches: Block) -> Block:
    """A copy, since the user may fill the same array with the next batch."""
    kinds = {batch.values.dtype.kind for batch in batches}
    mixed = len(kinds) > 1 and not kinds <= set("biuf")  # NumPy would make text of the numbers
    block = Block(
        np.concatenate([batch.values for batch in batches], dtype=object if mixed else None),
        np.concatenate([batch.lengths for batch in batches]),
    )
    block.columns = batches[0].columns
    return block


def _step(
    plan: Plan,
    data: Block,
    present: Parameters | None,
    seen: OnlineState | None,
    assigned: Mapping[str, AnyArray],
    decay: float,
    step_size: float | None,
) -> tuple[Parameters, OnlineState]:
    data, e_step = fit.prepare_data(data, plan.viterbi)
    if present is None:
        start, seen = fit.start_values(plan, data, e_step, converge=True), None
    else:
        if seen and not seen.is_behind(present):  # the user has changed the parameters since
            seen = OnlineState(seen.n_steps)
        earlier = seen.measured_by.family if seen and seen.measured_by else None
        start = _resumed(plan, data, present, earlier, assigned)
    start = start.replaced(family=_opened(start.family, MIN_PROBABILITY, assigned))

    n_steps = n_new = count_steps(data)
    if seen is None:
        totals = _carried(e_step(data, start, plan.n_threads), 1.0, start, start)
    else:
        if seen.totals is None or seen.measured_by is None:
            old, then = _simulated(start, data, seen.n_steps), start
        else:
            old, by = seen.totals, seen.measured_by
            then = start.replaced(by.chain_like(start.chain), by.family)
        opened = smoothed(start, seen.n_steps, old.chain.counts[-1].sum(), plan, assigned)
        new = e_step(data, opened, plan.n_threads)
        step, n_steps = next_step(seen.n_steps, n_new, decay, step_size)
        if new.expansions:
            ratio = seen.n_steps / n_new
            old = replace(old, expansions=new.expansions.standing_in(old.expansions, ratio))
        totals = _carried(old, (1 - step) * n_steps / seen.n_steps, start, then)
        totals += _carried(new, step * n_steps / n_new, start, start)

    fitted = estep.m_step(start, totals)
    fitted = fitted.replaced(family=_opened(fitted.family, MIN_PROBABILITY, assigned))
    return fitted, OnlineState(n_steps, Snapshot.of(start), totals, fitted.values())


def smoothed(
    parameters: Parameters,
    n_steps: float,
    n_sequences: float,
    plan: Plan,
    assigned: Mapping[str, AnyArray],
) -> Parameters:
    """What so much data has not shown may only be rare. EM cannot bring it back from 1e-100."""
    n = parameters.n_states
    return parameters.replaced(
        parameters.chain.opened(n_steps / n + 1, n_sequences + 1, plan.frozen),
        _opened(parameters.family, min(n / n_steps, 0.1), assigned),
    )


def ready_for(
    plan: Plan, data: Block, present: Parameters, assigned: Mapping[str, AnyArray]
) -> Parameters:
    """The present parameters, with a small probability for each symbol that is new in a batch."""
    ready = _resumed(plan, data, present, None, assigned)
    return ready.replaced(family=_opened(ready.family, MIN_PROBABILITY, assigned))


def _resumed(
    plan: Plan,
    data: Block,
    present: Parameters,
    earlier: Emissions | None,
    assigned: Mapping[str, AnyArray],
) -> Parameters:
    """The present parameters, ready for training, with room for what is new in the batch."""
    family, specs, n = present.family, present.family.specs(), present.n_states
    plan.check_width(present, data)
    fixed = frozenset(name for name in plan.frozen & specs.keys() if specs[name].letter)
    fixed |= plan.constraints.names if plan.constraints else set()
    observed = present.observed(data)
    family = family.with_values({"frozen": fixed.union(assigned)}).widened(observed, n)
    ready = family.with_values({"frozen": plan.frozen}).for_training(observed, n)
    # One small batch is a poor guide to the floors, and must not move a parameter up to them.
    ready = ready.with_values(family.estimated_values()).following(earlier or family)
    return present.replaced(plan.resumed_chain(present.chain, data), ready).under(plan.constraints)


def _opened(family: Emissions, least: float, assigned: Mapping[str, AnyArray]) -> Emissions:
    """`Emissions.opened`, but for fixed parameters and the zeros and ones that the user chose."""
    values, changes = family.values(), {}
    for name, opened in family.opened(least).items():
        value, chosen = values[name], assigned.get(name)
        if chosen is not None and chosen.size == value.size:
            certain = (chosen.reshape(value.shape) == value) & ((value == 0) | (value == 1))
            opened = np.where(certain, value, opened)
        if name not in family.frozen:
            changes[name] = opened
    return family.with_values(changes) if changes else family


def _carried(totals: Totals, factor: float, now: Parameters, then: Parameters) -> Totals:
    emissions = now.family.carried(totals.emissions, factor, then.family)
    expansions = totals.expansions and totals.expansions.carried(now, factor)
    return Totals(0.0, now.chain.carried(totals.chain, factor, then.chain), emissions, expansions)


def _simulated(parameters: Parameters, data: Block, n_steps: float) -> Totals:
    """Statistics of ``n_steps``, shared evenly by the states, that lead to these parameters."""
    n, family, rng = parameters.n_states, parameters.family, np.random.default_rng(0)
    most = passes.MAX_CELLS // data.n_columns + n
    states = np.arange(int(min(_DRAWS_PER_STEP * n_steps + _MIN_DRAWS, most))) % n
    batch, data, width = data, parameters.observed(data), family.n_lags + 1
    states = states[: len(states) // width + n]
    try:
        rows = None if family.has_regressors else family.sample(states, rng)
    except ValueError:
        rows = None
    lengths, path = np.full(len(states), width), np.repeat(states, width)
    if rows is None:  # it needs more to go on, such as numbers of trials, or lags
        room = np.repeat(data.starts + data.lengths, data.lengths) - np.arange(len(data))
        if not len(firsts := np.flatnonzero(room >= width)):
            raise ValueError(f"X must have a sequence of at least {width} steps, for the lags.")
        steps = firsts[np.arange(len(states)) // n % len(firsts)]
        rows = family.sample_like(data.take(steps, lengths, 0 * steps), path, rng)
    drawn = Block(rows.reshape(len(path), -1), lengths)
    uniform = Parameters(HomogeneousChain.of(np.full((n + 1, n), 1 / n)), family)
    emissions = estep.count_path(uniform, drawn, path).emissions
    # The draws miss rare symbols, or show them too often.
    emissions = family.without_noise(family.carried(emissions, n_steps / len(states), family))
    return Totals(0.0, _expected_of_chain(parameters.chain, batch, n_steps), emissions)


def _expected_of_chain(chain: Chain, batch: Block, n_steps: float) -> ChainTotals:
    """What the chain itself expects of so many steps. It is where its M-step stands still."""
    n = chain.n_states
    if chain.is_homogeneous:
        totals = ChainTotals(np.vstack([chain.approximated(batch) * n_steps / n, np.zeros(n)]))
    else:  # an E-step in which nothing is observed
        steps = batch if chain.columns else Block(np.zeros((_MIN_DRAWS, 1)))
        free, totals = chain.predictive().restarted(np.full(n, 1 / n)), chain.no_totals()
        passes.forward_backward(
            free.kernel,
            lambda block: (np.zeros((len(block), n)), None),
            steps,
            passes.score_possible,
            partial(free.smooth, out=Outputs(None, None, None), totals=totals),
        )
        totals = chain.carried(totals, n_steps / len(steps), chain)
    totals.counts[-1] = chain.start.probabilities * n_steps / batch.lengths.mean()
    if chain.start_columns:
        chain.count_starts(batch, np.exp(chain.log_starts(batch)) * n_steps / len(batch), totals)
    return totals
