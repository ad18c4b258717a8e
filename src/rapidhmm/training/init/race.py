"""Successive halving (Jamieson and Talwalkar 2016): short runs of EM, of which the worst stop."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rapidhmm import _core
from rapidhmm._types import BoolArray, FloatArray, IntArray
from rapidhmm.data.dataset import Dataset, greatest_weight
from rapidhmm.training.batch import Batch
from rapidhmm.training.online_state import count_steps
from rapidhmm.training.progress import Progress
from rapidhmm.training.runs import Runs

# Objectives are compared in units of a nat, or of one for so many steps if that is more.
_STEPS_PER_UNIT = 2500
SAME_OPTIMUM, NEAR_OPTIMUM = 0.05, 10.0
_TOL = 1e-2
_MAX_ITERATIONS = 80
_CATCH_UP = 30  # a run goes on only if so many iterations at its pace would make it lead
_FEW_STEPS = 10
_MAX_INFLATION = 50  # nats that a floor may add to the density of a value
_COLLAPSE_PENALTY = 1.5  # nats for each step of the data


class Schedule(NamedTuple):
    """When the runs of a race may stop."""

    cuts: Mapping[int, float]  # after so many iterations, this share of the runs goes on
    min_iterations: int = 0  # for starts that may sit on a plateau at first


TO_THE_END = Schedule({})


class Winners(NamedTuple):
    """The best run on each data set."""

    models: Batch
    scores: FloatArray  # the objectives, less any penalty for a collapse
    are_sound: BoolArray
    n_agreeing: IntArray  # runs that came to the same optimum, with the winner
    n_rivals: IntArray  # runs that came to another, near it
    cost: IntArray  # the iterations of all the runs


@dataclass
class Racer:
    """What all the races of one search share."""

    max_iterations: int
    accelerates: bool
    ranks_by_likelihood: bool  # under a prior that would rank the runs by how many zeros they have
    progress: Progress | None

    def limited(self, max_iterations: int) -> Racer:
        return replace(self, max_iterations=min(max_iterations, self.max_iterations))

    def say(self, stage: str, best: Winners) -> None:
        if self.progress:
            self.progress.say(stage, best.scores.item(0), best.are_sound.item(0))

    def race(self, starts: Batch, schedule: Schedule, to_beat: FloatArray | None = None) -> Winners:
        runs = Runs(starts, self.accelerates)
        n_members, progress = len(starts) // runs.n_groups, self.progress
        units = np.array([unit_of(starts.datasets[k]) for k in starts.owners[::n_members].tolist()])
        standings = _core.Standings(
            n_members, units, units - np.inf if to_beat is None else to_beat
        )
        first_cut = min(schedule.cuts, default=4)

        def rule(runs: Runs) -> Any:
            n, objectives, (batch, totals, previous) = (
                len(runs.history),
                runs.history[-1],
                runs.record,
            )
            if progress:
                progress.searched(objectives)
            scores = objectives
            if self.ranks_by_likelihood:
                scores = objectives - runs.spread(previous.log_priors())
            weights = batch.collapsed_weights(totals) if n > 1 else None
            return standings.update(
                objectives,
                scores,
                None if weights is None else runs.spread(_penalties(batch, weights)),
                _TOL if n >= schedule.min_iterations else -np.inf,
                _CATCH_UP if n >= first_cut else np.inf,
                math.ceil(schedule.cuts.get(n, 1) * n_members),
            )

        runs.until(rule, min(self.max_iterations, _MAX_ITERATIONS))
        scores, (winners, are_sound, *counts) = standings.results(SAME_OPTIMUM, NEAR_OPTIMUM)
        return Winners(runs.models(winners), scores, are_sound > 0, *counts)


def _penalties(batch: Batch, collapsed_weights: FloatArray) -> FloatArray:
    """A run that has collapsed loses to a sound one, unless that is far worse at the other steps.

    The sound run may have had to give up a regime for a gross outlier. There are only two
    penalties, for few steps and for many, so that runs which all collapse alike rank as they are.
    """
    penalties = np.zeros(len(batch))
    for k in (collapsed_weights > 0).nonzero()[0].tolist():
        data = batch.datasets[batch.owners[k]]
        n_steps = count_steps(data)
        few = _FEW_STEPS * n_steps / len(data)
        n_inflated = few if collapsed_weights[k] <= few else n_steps
        penalties[k] = _MAX_INFLATION * data.n_columns * n_inflated + _COLLAPSE_PENALTY * n_steps
    return penalties


def unit_of(data: Dataset) -> float:
    weight = greatest_weight(data)
    return weight * max(1, len(data) / _STEPS_PER_UNIT)
