"""A model as tables, in plain text and for notebooks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from rapidhmm._types import AnyArray, IntArray
from rapidhmm.chains.stationary import dwell_times, long_run_shares
from rapidhmm.components.base import Component
from rapidhmm.data.block import Block
from rapidhmm.parameters import Parameters
from rapidhmm.training.report import FitReport, count_observed_steps

_MAX_ROWS, _MAX_COLUMNS, _LONGEST_LABEL = 24, 12, 24
_MAX_STATES_FOR_LONG_RUN = 512  # it takes cubic time
_MAX_ENTRIES = 200
_MORE = "..."
_NOTES = {
    "boundary": "the likelihood is highest at the edge of its range, so it has no standard error",
    "unidentified": "the likelihood does not decide it, so it has no standard error",
}
# EM takes a probability or a rate ever nearer to zero. Below these it is shown as that.
_ZERO, _ZERO_ON_BOUNDARY = 1e-15, 1e-4


class _Table(NamedTuple):
    title: str
    cells: list[list[str]]  # the first row and the first column are labels


class Inference(NamedTuple):
    """What some data says of a model."""

    data: Block
    log_likelihood: float
    n_parameters: int
    level: float
    intervals: Mapping[str, Any]  # by name, without the underscore


class Summary:
    """A model's tables. Print it, or leave it last in a notebook's cell."""

    def __init__(self, heading: list[str], tables: list[_Table]) -> None:
        self._heading, self._tables = heading, tables

    def __repr__(self) -> str:
        lines = list(self._heading)
        for title, cells in self._tables:
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            lines += [
                "",
                title,
                *("  ".join(map(str.rjust, row, widths)).rstrip() for row in cells),
            ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        html = [f"<p>{'<br>'.join(map(escape, self._heading))}</p>"]
        for title, (labels, *rows) in self._tables:
            html += [f"<table><caption>{escape(title)}</caption><tr>{_tags('th', labels)}</tr>"]
            html += [f"<tr>{_tags('th', row[:1])}{_tags('td', row[1:])}</tr>" for row in rows]
            html += ["</table>"]
        # The classes keep Jupyter from reading dollar signs in a label as mathematics.
        return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(html) + "</div>"


def _tags(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def summarise(
    title: str,
    parameters: Parameters,
    names: tuple[str, ...] | None,
    state_names: tuple[str, ...] | None,
    monitor: Any,
    report: FitReport | None,
    inference: Inference | None = None,
) -> Summary:
    n, chain, width = parameters.n_states, parameters.chain, parameters.n_columns
    heading = [f"{title}: {_counted(n, 'state')}, {_counted(width, 'column')}"]
    if history := getattr(monitor, "history", None):
        ending = "converged" if monitor.converged else "not converged"
        steps = _counted(len(history), "iteration")
        heading.append(f"last fit: {steps}, {ending}, objective {history[-1]:.8g}")
    heading += _describe_fit(parameters, inference) if inference else []
    heading += [f"warning: {text}" for text in report.warnings] if report else []
    never_left = report.never_left if report else []
    by_state, columns = {"start": chain.start.probabilities}, list(names or range(width))
    if not never_left and (matrix := chain.typical()) is not None:
        by_state["dwell time"] = dwell_times(matrix)
        if n <= _MAX_STATES_FOR_LONG_RUN:
            by_state["long run"] = long_run_shares(matrix, by_state["start"])
        if chain.transitions.coding.levels:
            at = _centres(chain.transitions, "covariate_centres", chain.columns, columns)
            heading.append(f"the transitions, dwell times and the long run are at {at}")
    if chain.start_columns:
        at = _centres(chain.start, "start_centres", chain.start_columns, columns)
        heading.append(f"startprob_ is at {at}")
    if chain.endprob is not None:
        by_state["end"] = chain.endprob
    states, figures = state_names or range(n), np.column_stack(list(by_state.values()))
    figures[figures < _ZERO] = 0
    tables = [_table("states", figures, "state", list(by_state), [states])]
    if len(never_left) == n:
        heading.append("the data has no transitions, so none was estimated")
    for role, component in chain.components().items():
        own = [columns[c] for c in (chain.start_columns if role == "start" else chain.columns)]
        if role != "start" and len(never_left) == n:
            continue
        if inference:
            tables += _estimates_of(inference, states, "", component, np.arange(n), own)
        elif role != "start" or own:
            no_data = never_left * (role == "transitions")
            tables += _tables_of(states, "", component, np.arange(n), own, no_data)
    if report and report.no_data:
        parameters = parameters.replaced(family=report.estimates_in(parameters.family))
    for part in parameters.leaves(columns):
        tables += (
            _estimates_of(inference, states, *part) if inference else _tables_of(states, *part)
        )
    notes = {row[-1] for table in tables for row in table.cells[1:]} if inference else set()
    return Summary([*heading, *(f"{k}: {v}" for k, v in _NOTES.items() if k in notes)], tables)


def _centres(component: Any, name: str, positions: Sequence[int], columns: list[Any]) -> str:
    """Such as "arm = placebo, age = 50". Where that would not do, the attribute's name."""
    coding, centres, found = component.coding, getattr(component, name, None), []
    if centres is None or len(coding.levels) > _MAX_COLUMNS:
        return f"{name}_"
    parts = np.split(centres, np.cumsum(coding.sizes)[:-1])
    for position, levels, own in zip(positions, coding.levels, parts, strict=False):
        if levels and own.any():
            return f"{name}_"
        column = columns[position]
        value = _label(levels[0]) if levels else f"{own.item():.6g}"
        found.append(
            f"{_label(column) if isinstance(column, str) else f'column {column}'} = {value}"
        )
    return ", ".join(found)


def _describe_fit(parameters: Parameters, inference: Inference) -> list[str]:
    data, log_likelihood, n_parameters, *_ = inference
    n_steps: float = count_observed_steps(parameters, data)
    line = f"{_counted(int(n_steps), 'observed step')} in {_counted(len(data.lengths), 'sequence')}"
    if data.weights is not None:
        observed = parameters.family.is_observed(parameters.observed(data))
        n_steps = float(observed @ np.repeat(data.weights, data.lengths))
        line += f", which count as {n_steps:g} steps by their weights"
    aic, bic = (k * n_parameters - 2 * log_likelihood for k in (2, np.log(max(n_steps, 1))))
    return [
        f"{line}; {_counted(n_parameters, 'parameter')}",
        f"log-likelihood {log_likelihood:.3f}, AIC {aic:.3f}, BIC {bic:.3f}",
    ]


def _estimates_of(
    inference: Inference,
    states: Sequence[Any],
    prefix: str,
    component: Component,
    rows: IntArray,
    columns: list[Any],
) -> Iterator[_Table]:
    """A table for each parameter, with a row for each entry."""
    specs = {name: spec for name, (spec, _) in component.derived().items()}
    own = {name: component.specs()[name] for name in component.estimated_values()}
    slopes = {name: own.pop(name) for name in list(own) if specs and name.endswith("coefs")}
    ends = (f"{end} {100 * inference.level:.10g}%" for end in ("lower", "upper"))
    headings = ["estimate", "std. error", *ends, "note"]
    for name, (_, axes, domain) in (own | specs | slopes).items():
        found = inference.intervals[prefix + name]
        fields = [found.estimate, found.standard_error, found.lower, found.upper, found.status]
        if axes[:1] == ("state",) and found.estimate.ndim and len(found.estimate) > rows.max():
            fields = [field[rows] for field in fields]
        value, status = fields[0], fields[-1]
        labels: list[Sequence[Any]] = []
        for axis, size in zip((*axes, *[""] * value.ndim), value.shape, strict=False):
            names = states if axis == "state" else component.axis_labels(axis, columns)
            labels.append(range(size) if names is None or len(names) < size else names)
        # Neither a logit's reference, nor a transition that the topology leaves no logit for.
        is_listed = (status != "fixed") | domain.keeps_zeros | (value != 0) & np.isfinite(value)
        if name in component.specs():
            is_listed |= np.broadcast_to(component.support(name, {}).all(axis=0), value.shape)
        if domain.is_symmetric:
            is_listed &= np.tri(value.shape[-1], dtype=bool)
        titles = ["from", "to", *axes[2:]] if axes[:2] == ("state", "state") else axes
        cells = [[", ".join(titles), *headings]]
        for at in map(tuple, np.argwhere(np.atleast_1d(is_listed))[:_MAX_ENTRIES].tolist()):
            label = ", ".join(_label(own[place]) for own, place in zip(labels, at, strict=False))
            entry = (np.atleast_1d(field)[at] for field in fields)
            cells.append([label, *_estimate(*entry, domain.keeps_zeros)])  # type: ignore[call-arg]
        if np.count_nonzero(is_listed) > _MAX_ENTRIES:
            cells.append([_MORE] * len(cells[0]))
        yield _Table(f"{prefix}{name}_", cells)


def _estimate(
    value: float, error: float, lower: float, upper: float, status: str, can_be_zero: bool
) -> list[str]:
    if status == "estimated":  # to the third digit of the standard error
        last, first = (
            int(np.floor(np.log10(error))) - 2,
            int(np.floor(np.log10(abs(value) + error))),
        )
        figures = value, error, lower, upper
        if last > -9 and first < 9:
            return [*(f"{x:.{max(-last, 0)}f}" for x in figures), ""]
        digits = min(first - last + 1, 17)
        return [*(f"{x:.{3 if x is error else digits}g}" for x in figures), ""]
    is_zero = status == "boundary" and can_be_zero and value < _ZERO_ON_BOUNDARY
    return ["0" if is_zero else _number(value), "", "", "", str(status)]


def _tables_of(
    states: Sequence[Any],
    prefix: str,
    component: Component,
    rows: IntArray,
    columns: list[Any],
    no_data: Sequence[int] = (),
) -> Iterator[_Table]:
    """``rows`` says which row of the parameters each state has."""
    for name, value in component.values().items():
        letter, axes, _ = component.specs()[name]
        if not (letter or axes) or not np.size(value):  # labels, or a one-level factor's slopes
            continue
        value = np.atleast_1d(value)
        by_state = axes[:1] == ("state",) and len(value) > rows.max()
        labels = component.axis_labels(axes[-1], columns) if axes else None
        if by_state and value.ndim == 1:
            value, labels = value[:, None], [""]
        elif labels is None or len(labels) < value.shape[-1]:
            labels = range(value.shape[-1])
        corner = "state" if by_state else ""
        row_labels = [states] if by_state else []
        if axes[:2] == ("state", "state"):
            row_labels, labels = [states, states], states if len(axes) == 2 else labels
            corner = "from, to" if len(axes) > 2 else "from \\ to"
        shown = value[rows[: _MAX_ROWS + 1]] if by_state else np.atleast_2d(value)
        if component.specs()[name].domain.keeps_zeros:
            shown = np.where(shown < _ZERO, 0, shown)
        if by_state and no_data:
            shown[[state for state in no_data if state < len(shown)]] = np.nan
        yield _table(f"{prefix}{name}_", shown, corner, labels, row_labels)


def _table(
    title: str,
    values: AnyArray,
    corner: str,
    labels: Sequence[Any],
    row_labels: Sequence[Sequence[Any]],
) -> _Table:
    """A row for each index but the last. ``row_labels`` names the entries of the first axes."""
    width = min(values.shape[-1], _MAX_COLUMNS)
    more = [_MORE] * (values.shape[-1] > width)
    cells = [[corner, *map(_label, labels[:width]), *more]]
    for at in islice(np.ndindex(values.shape[:-1]), _MAX_ROWS):
        named = [own[place] for own, place in zip(row_labels, at, strict=False)]
        heading = ", ".join(map(_label, [*named, *at[len(named) :]]))
        cells.append([heading, *map(_number, values[at][:width]), *more])
    if values.size // values.shape[-1] > _MAX_ROWS:
        cells.append([_MORE] * len(cells[0]))
    return _Table(title, cells)


def _number(value: float) -> str:
    return f"{value:.4g}" if value == value else "no data"


def _label(label: Any) -> str:
    text = str(label)
    text = text if text.isprintable() else repr(text)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - len(_MORE)] + _MORE


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
