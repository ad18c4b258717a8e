"""States over time."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from rapidhmm._types import AnyArray, ArrayLike, Data, FloatArray, IntArray, Lengths
from rapidhmm.checks import check_shape, require
from rapidhmm.plot import style
from rapidhmm.plot.columns import (
    read_column,
    read_lengths,
    read_path,
    read_probabilities,
    take_out_ids,
)
from rapidhmm.plot.timeline import Bins, Timeline, rectangles

MAX_STATES = 256
_MAX_LABELS = 24
_RIBBON = 0.06  # of the axes' height
_MIN_RIBBON_SHARE = 0.25
_RARE = 0.02  # a state that occurs in a smaller share of the pixels has those to itself
_LANE = 0.85  # the height of probability 1, where lanes lie 1 apart


def states(
    X: Data,
    path: ArrayLike,
    lengths: Lengths = None,
    *,
    column: int | str = 0,
    index: Any = None,
    names: Iterable[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a column of data as a line, on a background shaded by state.

    Where several states fall within a pixel or two, one of them shades it. Each state gets about
    its share of such pixels, and a rare one always shows. The ribbon at the foot shows the mix.

    Parameters
    ----------
    X : array-like of shape (steps,) or (steps, columns), frame, or list of sequences
        The observations, or any other series over the same steps.
    path : array-like of shape (steps,), or frame
        From ``predict``, or from ``annotate``, whose column ``state`` has the states' names.
    lengths : array-like of shape (sequences,) or str, optional
        The lengths of several sequences, or the name of a frame's column of ids. They are drawn one
        after another, with a rule between them.
    column : int or str, default=0
        The position or the name of the column to draw.
    index : array-like of shape (steps,), optional
        Numbers or dates that rise within each sequence. By default it is the pandas index of
        ``X`` if that rises throughout, and otherwise the steps' numbers.
    names : list, optional
        A name for each state. Pass it if the path may skip the last state.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from rapidhmm import plot
    >>> ax = plot.states([1, 2, 8, 9, 7, 1], [0, 0, 1, 1, 1, 0], [4, 2], names=["low", "high"])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['low', 'high']
    """
    (data, sequences), (path, own_names) = read_column(X, lengths, column), read_path(path)
    check_shape("path", path, data.values.shape, "one state per step")
    require("path", path, (path >= 0) & (path < MAX_STATES), f"from 0 to {MAX_STATES - 1}")
    names = list(names) if np.iterable(names) else own_names if names is None else names
    n_states = max(int(path.max()) + 1, len(names) if isinstance(names, list) else 0)
    labels, colors = style.read_names(names, n_states), style.state_colors(n_states)
    timeline = Timeline(sequences, index, X)
    path = timeline.arranged(path, n_states)

    ax = style.axes_or_new(ax, 9, 3)
    timeline.attach(ax)
    _shade(ax, timeline, path, colors)
    ax.set_ymargin(2 * _RIBBON)
    timeline.draw_line(ax, timeline.arranged(data.values, np.nan))
    ax.set_ylabel(data.name, **style.PLAIN)
    if data.labels is not None and len(data.labels) <= _MAX_LABELS:
        ax.set_yticks(range(len(data.labels)), data.labels.astype(str), **style.PLAIN)
    if n_states <= _MAX_LABELS:
        style.add_legend(ax, [Patch(color=color) for color in colors], labels)
    return ax


def _shade(ax: Axes, timeline: Timeline, path: IntArray, colors: list[str]) -> None:
    """Colour the background and the ribbon. In ``path``, the number after the states is a blank."""
    n, strong, pale = (
        len(colors),
        to_rgba_array(colors),
        to_rgba_array([style.tint(c, 0.25) for c in colors]),
    )
    look: dict[str, Any] = {"linewidths": 0, "antialiaseds": False, "zorder": 0}
    background, ribbon = (
        PolyCollection([], transform=ax.get_xaxis_transform(), **look) for _ in range(2)
    )
    ax.add_collection(background, autolim=False)
    ax.add_collection(ribbon, autolim=False)

    def redraw(bins: Bins) -> None:
        shown, n_bins = path[bins.steps], len(bins.firsts)
        cells = np.arange(n_bins).repeat(np.diff(bins.firsts, append=len(shown))) * (n + 1) + shown
        counts = np.bincount(cells, minlength=n_bins * (n + 1)).reshape(n_bins, -1)[:, :n]
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        shares = _with_rare_states_alone(shares)
        bars, states = _stacked(_one_state_each(shares), bins.edges, _RIBBON, 1)
        background.set(verts=bars, facecolor=pale[states])
        heights = np.maximum(shares, _MIN_RIBBON_SHARE * (shares > 0))
        bars, states = _stacked(heights, bins.edges, 0, _RIBBON)
        ribbon.set(verts=bars, facecolor=strong[states])

    timeline.draw(ax, redraw)


def _with_rare_states_alone(shares: FloatArray) -> FloatArray:
    """Give a bin that holds rare states to those, which would otherwise be lost among the rest."""
    rare = shares * (np.count_nonzero(shares, axis=0) <= _RARE * len(shares))
    totals = rare.sum(axis=1, keepdims=True)
    return np.asarray(np.divide(rare, totals, out=shares.copy(), where=totals > 0))


def _one_state_each(shares: FloatArray) -> FloatArray:
    """Give each bin wholly to the state in it that is owed the most, as in error diffusion."""
    present, chosen, owed = shares > 0, shares.copy(), np.zeros(shares.shape[1])
    for number in np.flatnonzero(present.sum(axis=1) > 1):
        owed += shares[number]
        state = np.where(present[number], owed, -np.inf).argmax()
        chosen[number], owed[state] = np.arange(len(owed)) == state, owed[state] - 1
        owed = owed.clip(-1, 1)  # a debt from far away must not be paid here
    return chosen


def _stacked(
    sizes: FloatArray, edges: FloatArray, bottom: float, top: float
) -> tuple[FloatArray, AnyArray]:
    """Rectangles that divide a band in proportion to (bins, states) sizes, and their states."""
    # Neighbours that look alike become one rectangle, which leaves no seam.
    firsts = np.flatnonzero(np.append(True, (sizes[1:] != sizes[:-1]).any(axis=1)))
    sizes, edges = sizes[firsts], edges[np.append(firsts, len(sizes))]
    run, state = np.nonzero(sizes)
    unit = (top - bottom) / sizes.sum(axis=1)[run]
    upper = bottom + unit * sizes.cumsum(axis=1)[run, state]
    return rectangles(edges[run], edges[run + 1], upper - unit * sizes[run, state], upper), state


def posteriors(
    probabilities: ArrayLike,
    lengths: Lengths = None,
    *,
    index: Any = None,
    names: Iterable[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each state's probability over time, from 0 to 1 in a lane of its own.

    Where several steps fall within a pixel or two, the lane is solid up to their lowest
    probability and paler up to their highest.

    Parameters
    ----------
    probabilities : array-like of shape (steps, states), or frame
        From ``predict_proba``, ``filter``, a stream or ``annotate``.
    lengths : array-like of shape (sequences,) or str, optional
        The lengths of several sequences, or the name of a frame's column of ids. They are drawn one
        after another, with a rule between them.
    index : array-like of shape (steps,), optional
        Numbers or dates that rise within each sequence. By default it is the pandas index of
        ``probabilities`` if that rises throughout, and otherwise the steps' numbers.
    names : list, optional
        A name for each state. By default, those in a result of ``annotate``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    probabilities, sequences = take_out_ids(probabilities, lengths)
    table, own_names = read_probabilities(probabilities)
    names = own_names if names is None else names
    check_shape("probabilities", table, (None, None), "steps by states")
    require("probabilities", table, (table >= 0) & (table <= 1 + 1e-6), "from 0 to 1")
    n = table.shape[1]
    if n > MAX_STATES:
        raise ValueError(f"probabilities has {n} states, but at most {MAX_STATES} can be drawn.")
    labels, colors = style.read_names(names, n), style.state_colors(n)
    timeline = Timeline(sequences or read_lengths(lengths, len(table)), index, probabilities)
    table = timeline.arranged(table, np.nan)

    ax = style.axes_or_new(ax, 9, min(1 + 0.5 * n, 8))
    timeline.attach(ax)
    floors = np.arange(n)[::-1]
    pale = [style.tint(color, 0.55) for color in colors]
    lanes = PolyCollection([], facecolors=["#f1f1f1"] * n + pale + colors, linewidths=0)
    ax.add_collection(lanes, autolim=False)

    def redraw(bins: Bins) -> None:
        highest, lowest = bins.reduce(np.fmax, table), bins.reduce(np.fmin, table)
        heights = _LANE * np.nan_to_num(np.hstack([highest == highest, highest, lowest]))
        lanes.set(verts=_staircases(bins.edges, np.tile(floors, 3), heights.T))

    timeline.draw(ax, redraw)
    every = -(-n // _MAX_LABELS)
    ax.set_yticks(floors[::every] + _LANE / 2, labels[::every], **style.PLAIN)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    has_ids = sequences is not None and sequences.ids is not None
    ax.set(ylim=(0, (n - 1 + _LANE) * (1 + 0.15 * has_ids)), ylabel="probability")
    return ax


def _staircases(edges: FloatArray, floors: AnyArray, heights: FloatArray) -> FloatArray:
    """The outline of a row of bars for each floor."""
    y = floors[:, None] + np.pad(heights.repeat(2, axis=1), ((0, 0), (1, 1)))
    return np.stack(np.broadcast_arrays(edges.repeat(2), y), axis=-1)
