"""What a covariate does to the chain, with confidence bands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rapidhmm import HMM
from rapidhmm._types import AnyArray, Data, FloatArray, Lengths
from rapidhmm.checks import check_choice
from rapidhmm.docstrings import shares_docs
from rapidhmm.plot import style

MAX_CURVES = 12
_N_POINTS, _N_RUG_MARKS = 60, 400
_DASHES = ("-", "--", ":", "-.")
_LABELS = {
    "long-run": "long-run share",
    "transitions": "probability of a transition",
    "start": "probability of the first state",
}


@shares_docs(HMM.fit)
def effects(
    model: HMM,
    X: Data,
    lengths: Lengths = None,
    *,
    covariate: int | str | None = None,
    on: str | None = None,
    at: Mapping[int | str, Any] | None = None,
    names: Iterable[object] | None = None,
    ax: Axes | None = None,
    **arguments: Any,
) -> Axes:
    """Draw the long-run shares, the transitions or the start against a covariate, with bands.

    ``X`` and ``lengths`` must be what the model was fitted to. They give the bands, and the
    covariate's range.

    Parameters
    ----------
    model : HMM
        A fitted model with covariates.
    X, lengths
        As for `HMM.fit`.
    covariate : int or str, optional
        A column of ``X``: by default the first covariate. A factor gets a point for each level.
    on : {"long-run", "transitions", "start"}, optional
        By default the long run. It is the transitions if a state is never left, and the start if
        only that has covariates.
    at : dict, optional
        Values at which to hold other covariates, by column. By default each is at its median, or
        at its first level.
    names : list, optional
        A name for each state. By default, the model's ``state_names``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    **arguments : dict
        For `HMM.confidence_intervals`, such as ``level``. Here ``method`` is ``"hessian"`` by
        default.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    parameters, data = model._read(X, lengths)
    chain = parameters.chain
    if on is None:
        matrix = chain.typical()
        on = "transitions" if matrix is not None and (matrix.diagonal() == 1).any() else "long-run"
        on = "start" if chain.start_columns and not chain.transitions.coding.levels else on
    is_start = check_choice("on", on, _LABELS) == "start"
    part: Any = chain.start if is_start else chain.transitions
    if not (part.declared_columns() and part.coding.levels):
        raise ValueError(f"on is {on!r}, but no covariate drives that in this model.")
    levels = dict(
        zip(chain.start_columns if is_start else chain.columns, part.coding.levels, strict=False)
    )
    titles = model._column_names() or range(data.n_columns)

    def find(argument: str, column: int | str) -> int:
        for position in levels:
            if column in (position, titles[position]):
                return position
        known = [titles[position] for position in levels]
        raise ValueError(f"{argument} has {column!r}, but the covariates are {known}.")

    varied = next(iter(levels)) if covariate is None else find("covariate", covariate)
    steps = data.starts if is_start else slice(None)
    seen = {c: data.select((c,)).rows[steps, 0] for c, own in levels.items() if own is None}
    held = {c: own[0] if own else np.nanmedian(seen[c]) for c, own in levels.items()}
    held |= {find("at", column): value for column, value in (at or {}).items()}
    grid = levels[varied] or np.linspace(
        np.nanmin(seen[varied]), np.nanmax(seen[varied]), _N_POINTS
    )
    rows = np.array([list((held | {varied: value}).values()) for value in grid], object)

    states = style.read_names(model.state_names if names is None else names, chain.n_states)
    function, curves = _curves(model, on, rows, states)
    if len(curves) > MAX_CURVES:
        raise ValueError(f"on={on!r} has {len(curves)} curves, but a picture takes {MAX_CURVES}.")
    are_rates = on == "transitions" and hasattr(model, "generator_")
    domain = "positive" if are_rates else "probability"
    arguments = {"method": "hessian", **arguments, "of": {"curves": (function, domain)}}
    found = model.confidence_intervals(X, lengths, **arguments)["curves"]

    ax, colors, handles = style.axes_or_new(ax, 6, 3.8), style.state_colors(len(states)), []
    offsets = np.linspace(-0.25, 0.25, len(curves) + 2)[1:-1]
    for number, (_, state, rank) in enumerate(curves):
        estimate, lower, upper = (
            own[:, number] for own in (found.estimate, found.lower, found.upper)
        )
        if found.status is not None:  # the whole range would hide the other curves
            is_known = found.status[:, number] == "estimated"
            lower, upper = (np.where(is_known, end, np.nan) for end in (lower, upper))
        look: dict[str, Any] = {"color": colors[state]}
        if levels[varied]:
            x = np.arange(len(grid)) + offsets[number]
            ax.vlines(x, lower, upper, **look)
            handles += ax.plot(x, estimate, "osD^"[rank % 4], **look)
        else:
            ax.fill_between(grid, lower, upper, alpha=0.16, linewidth=0, **look)
            handles += ax.plot(grid, estimate, linestyle=_DASHES[rank % 4], linewidth=1.8, **look)
    if levels[varied]:
        ax.set_xticks(range(len(grid)), list(map(str, grid)), **style.PLAIN)
        ax.set_xlim(-0.5, len(grid) - 0.5)
    else:
        marks = np.unique(
            np.nanquantile(seen[varied], np.linspace(0, 1, _N_RUG_MARKS), method="nearest")
        )
        ax.plot(
            marks,
            0 * marks,
            "|",
            color=style.MUTED,
            ms=9,
            mew=0.5,
            transform=ax.get_xaxis_transform(),
        )
        ax.margins(x=0)
    title = titles[varied]
    ax.set_xlabel(title if isinstance(title, str) else f"column {title}", **style.PLAIN)
    ax.set(ylabel=_LABELS[on], ylim=(0, min(ax.get_ylim()[1], 1) if on == "transitions" else 1))
    if are_rates:
        ax.set_ylabel("rate of a transition")
        ax.autoscale(axis="y")
        ax.set_ylim(0, min(ax.get_ylim()[1], 3 * np.max(found.estimate)))
    style.add_legend(ax, handles, [label for label, *_ in curves])
    return ax


def _curves(
    model: HMM, on: str, rows: AnyArray, states: list[str]
) -> tuple[Callable[[HMM], FloatArray], list[tuple[str, int, int]]]:
    """A function that gives (rows, curves), and each curve's label, colour and dashes."""
    each = [(name, state, 0) for state, name in enumerate(states)]
    if on == "start":
        return lambda m: m.start_at(rows), each
    if on == "long-run":
        return lambda m: m.get_stationary_distribution(covariates=rows), each
    drawn = (model._matrices_at(rows) > 0).any(axis=0) & ~np.eye(len(states), dtype=bool)
    ranks = drawn.cumsum(axis=1) - 1
    arcs = [(f"{states[i]} to {states[j]}", i, ranks[i, j]) for i, j in np.argwhere(drawn).tolist()]
    return lambda m: m._matrices_at(rows)[:, drawn], arcs
