"""The transition graph."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path

from rapidhmm import HMM
from rapidhmm._types import AnyArray, Data, FloatArray
from rapidhmm.checks import as_floats, check_distributions, check_number
from rapidhmm.plot import style

MAX_STATES = 24
_MAX_LABELLED_ARCS = 40
# Places are complex numbers, and neighbouring states lie a little over 1 apart.
_RADIUS, _LOOP = 0.24, 0.14


def transitions(
    model: HMM,
    *,
    covariates: Data = None,
    names: Iterable[object] | None = None,
    least: float = 0.0,
    ax: Axes | None = None,
) -> Axes:
    """Draw the states as circles, with an arrow for each transition.

    A likelier arrow is thicker. The states lie in a row if no arrow goes back, else in a ring. In
    continuous time, the arrows bear the rates.

    Parameters
    ----------
    model : HMM
        Or anything with a ``transmat_``.
    covariates : array-like of shape (covariates,), frame or dict, optional
        If the transitions depend on covariates, one row of values at which to draw them.
    names : list, optional
        A name for each state. By default, the model's ``state_names``.
    least : float, default=0
        Arrows with up to this probability, or rate, are left out.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from rapidhmm import GaussianHMM, plot
    >>> model = GaussianHMM(2, state_names=["calm", "wild"])
    >>> model.transmat_ = [[0.9, 0.1], [0.4, 0.6]]
    >>> {"calm", "wild"} < {text.get_text() for text in plot.transitions(model).texts}
    True
    """
    weights, are_rates = _read_weights(model, covariates)
    n = len(weights)
    if n > MAX_STATES:
        raise ValueError(f"model has {n} states, but a graph can show at most {MAX_STATES}.")
    if not are_rates:
        check_distributions("transmat_", weights)
    names = getattr(model, "state_names", None) if names is None else names
    labels, colors = style.read_names(names, n, "{}"), style.state_colors(n)
    shown = weights > check_number("least", least, 0)
    is_chain = not np.tril(shown, -1).any()
    places, outwards = _in_a_row(n) if is_chain else _in_a_ring(n)

    curves = {}
    for i, j in np.argwhere(shown).tolist():
        if i == j:
            curves[i, j] = _loop(places[i], outwards[i])
        else:
            bend = (
                0.3 * (j > i + 1) if is_chain else 0.17 * shown[j, i] / abs(places[j] - places[i])
            )
            curves[i, j] = _arc(places[i], places[j], bend)
    extent = _as_points(np.concatenate([places + _RADIUS * 1j**k for k in range(4)]))
    extent = np.vstack([extent, *map(_as_points, curves.values())])
    low, high = extent.min(axis=0) - 0.15, extent.max(axis=0) + 0.15

    ax = style.axes_or_new(ax, *(high - low) * min(1.9, 9 / (high - low).max()))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    unit = float((style.size_in_points(ax) / (high - low)).min())  # in points
    ax.set_aspect("equal")
    ax.set_axis_off()
    for (i, j), curve in curves.items():
        _draw_arrow(ax, curve, weights[i, j] / (weights.max() if are_rates else 1), colors[i], unit)
    if len(curves) <= _MAX_LABELLED_ARCS:
        for arc, place in _places_for_labels(curves).items():
            _write_probability(ax, place, weights[arc], unit)
    _draw_states(ax, places, labels, colors, unit)
    return ax


def _read_weights(model: HMM, covariates: Data) -> tuple[FloatArray, bool]:
    """What the arrows bear, and whether those are rates and not probabilities."""
    rates = getattr(model, "generator_", None)
    if covariates is None:
        if hasattr(model, "_timing"):
            model._timing().long_run_matrix("plot.transitions")
        matrix = as_floats("transmat_", model.transmat_) if rates is None else rates
    elif len(matrices := model._matrices_at(covariates)) == 1:
        matrix = matrices[0]
    else:
        raise ValueError(f"covariates has {len(matrices)} rows, but a graph shows one.")
    return (matrix, False) if rates is None else (np.where(np.eye(len(matrix)), 0, matrix), True)


def _in_a_row(n: int) -> tuple[AnyArray, AnyArray]:
    """Each state's place, and the direction of its loop."""
    return 1.1 * np.arange(n, dtype=complex), np.full(n, 1j)


def _in_a_ring(n: int) -> tuple[AnyArray, AnyArray]:
    outwards = 1j * np.exp(2j * np.pi * (0.5 - np.arange(n)) / n)
    return outwards * 0.65 / np.sin(np.pi / n), outwards


def _arc(start: complex, end: complex, bend: float) -> AnyArray:
    """A parabola between two states' rims, which bulges to the right."""
    t = np.linspace(0, 1, 300)
    curve: AnyArray = start + (end - start) * (t - 2j * bend * t * (1 - t))
    return curve[(abs(curve - start) > _RADIUS) & (abs(curve - end) > 1.05 * _RADIUS)]


def _loop(place: complex, outwards: complex) -> AnyArray:
    turn = np.exp(1j * np.linspace(np.pi, -np.pi, 200))
    curve: AnyArray = place + outwards * (_RADIUS + 0.7 * _LOOP + _LOOP * turn)
    return curve[abs(curve - place) > 1.03 * _RADIUS]


def _places_for_labels(curves: dict[tuple[int, int], AnyArray]) -> dict[tuple[int, int], complex]:
    """On each arrow, the place nearest its middle that is clear of other arrows and labels."""
    places: dict[tuple[int, int], complex] = {}
    for arc, curve in curves.items():
        along = np.linspace(0.15, 0.8, 27)
        options = curve[(along * len(curve)).astype(int)]
        lines = np.concatenate([[np.inf], *(c[::3] for a, c in curves.items() if a != arc)])
        labels = np.array([np.inf, *places.values()])
        room = sum(
            np.minimum(abs(options[:, None] - others).min(axis=1), enough)
            for others, enough in ((lines, 0.12), (labels, 0.25))
        )
        places[arc] = options[np.argmax(room - 0.1 * abs(along - 0.5))]
    return places


def _as_points(places: AnyArray) -> AnyArray:
    return np.column_stack([places.real, places.imag])


def _draw_arrow(ax: Axes, curve: AnyArray, probability: float, color: str, unit: float) -> None:
    scale = min(unit / 100, 1)
    width = scale * (0.8 + 2.4 * probability)
    # The shaft stops inside the head, whose direction is that of the last stretch.
    base = int(np.flatnonzero(abs(curve - curve[-1]) > 0.06)[-1])
    ax.plot(*_as_points(curve[: base + 2]).T, color=color, linewidth=width)
    head = Path(_as_points(curve[[base, -1]]))
    ax.add_artist(
        FancyArrowPatch(
            path=head, arrowstyle="-|>", mutation_scale=14 * scale, color=color, linewidth=width
        )
    )


def _write_probability(ax: Axes, place: complex, probability: float, unit: float) -> None:
    # Near 1, what matters is how far from it.
    digits = 2 if not 0.99 < probability < 1 else min(int(1 - np.log10(1 - probability)), 8)
    ax.text(
        place.real,
        place.imag,
        f"{probability:.{digits}g}",
        ha="center",
        va="center",
        color=style.INK,
        fontsize=np.clip(unit / 9, 6.5, 10),
        bbox={"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0},
    )


def _draw_states(
    ax: Axes, places: AnyArray, labels: list[str], colors: list[str], unit: float
) -> None:
    wrapped = [textwrap.wrap(label, 9, break_long_words=False) or [""] for label in labels]
    widest = max(max(*map(len, lines), 2 * len(lines)) for lines in wrapped)  # in characters
    for centre, lines, color in zip(_as_points(places), wrapped, colors, strict=True):
        fill = style.tint(color, 0.3)
        ax.add_artist(Circle(centre, _RADIUS, fc=fill, ec=color, linewidth=2, zorder=3))
        ax.text(
            centre[0],
            centre[1],
            "\n".join(lines),
            ha="center",
            va="center",
            color=style.INK,
            fontsize=np.clip(3.1 * _RADIUS * unit / widest, 5, 12),
            zorder=4,
            **style.PLAIN,
        )
