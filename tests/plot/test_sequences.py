"""Pictures of several sequences, of dense states, and of the residuals' autocorrelation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rapidhmm as hmm

pytest.importorskip("matplotlib")
from pixels import new_axes, places_of, texts

from rapidhmm import plot
from rapidhmm.plot.style import tint


def strokes(ax):
    """The values along each unbroken stretch of the line."""
    y = np.asarray(ax.lines[0].get_ydata())[::2]
    return [part[part == part].tolist() for part in np.split(y, np.flatnonzero(y != y))]


def test_no_line_joins_two_sequences():
    for X, lengths in ([1, 2, 3, 4, 5], [2, 3]), ([np.array([1, 2]), np.array([3, 4, 5])], None):
        ax = plot.states(X, [0, 0, 1, 1, 1], lengths, ax=new_axes())
        assert strokes(ax) == [[1, 2], [3, 4, 5]]
        assert ax.get_xlim() == (-0.5, 4.5)
    with pytest.raises(ValueError, match="lengths add up to 4"):
        plot.posteriors(np.ones((5, 1)), [2, 2], ax=new_axes())


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_ids_gather_their_rows_and_are_written_as_text(library):
    columns = {
        "id": ["$b$", "_a", "$b$", "_a", "$b$"],
        "y": [1, 2, 3, 4, 5],
        "p_0": [1.0, 0, 1, 0, 1],
    }
    frame = pytest.importorskip(library).DataFrame(columns)
    ax = plot.states(frame, [0, 1, 0, 1, 0], "id", ax=new_axes())
    assert strokes(ax) == [[1, 3, 5], [2, 4]]
    assert places_of(plot.state_colors(2)[1], ax)[:, 0].min() == pytest.approx(2.5, abs=0.06)
    assert [text.get_text() for text in ax.texts] == ["$b$", "_a"]
    assert not any(text.get_parse_math() for text in ax.texts)
    ax.set_xlim(3, 4)
    assert [text.get_text() for text in ax.texts] == ["_a"]
    ax = plot.posteriors(frame, "id", ax=new_axes())
    assert places_of(plot.state_colors(1)[0], ax)[:, 0].max() == pytest.approx(2.5, abs=0.06)
    if library == "pandas":
        ax = plot.states(frame.groupby("id"), [0] * 5, ax=new_axes())
        assert strokes(ax) == [[1, 3, 5], [2, 4]]


def test_the_time_between_sequences_is_blank_and_clocks_may_restart():
    ax = plot.states([1, 2, 3, 4], [0] * 4, [2, 2], index=[0, 1, 10, 11], ax=new_axes())
    x = places_of(plot.state_colors(1)[0], ax)[:, 0]
    assert not ((x > 1.6) & (x < 9.4)).any()
    ax = plot.states([1, 2, 3, 4], [0] * 4, [2, 2], index=[0, 1, 0, 3], ax=new_axes())
    assert np.unique(ax.lines[0].get_xdata())[[0, 1, 3, 4]].tolist() == [0, 1, 3, 6]
    assert "end to end" in ax.get_xlabel()
    with pytest.raises(ValueError, match=r"index\[2\] is 0.0, but must be"):
        plot.states([1, 2, 3, 4], [0] * 4, [3, 1], index=[0, 1, 0, 3], ax=new_axes())


def test_many_short_sequences_do_not_hide_the_picture():
    ax = plot.states(np.zeros(30_000), np.zeros(30_000, int), [3] * 10_000, ax=new_axes())
    assert np.ptp(places_of(plot.state_colors(1)[0], ax)[:, 0]) > 29_500
    assert len(ax.lines[0].get_xdata()) < 2000


def test_dense_states_fill_the_height_in_proportion_to_their_steps(rng):
    ax = plot.states(np.full(10**5, np.nan), rng.random(10**5) < 0.3, ax=new_axes())
    first, second = (places_of(tint(color, 0.25), ax) for color in plot.state_colors(2))
    assert_allclose(np.ptp(first[:, 1]), np.ptp(second[:, 1]))
    assert not set(first[:, 0]) & set(second[:, 0])
    assert len(second) / (len(first) + len(second)) == pytest.approx(0.3, abs=0.03)


def test_autocorrelations_pair_only_known_steps_of_one_sequence(rng):
    model = hmm.GaussianHMM.from_params(startprob=[1], transmat=[[1]], means=[0], covars=[1])
    X = rng.normal(size=(50, 4)).cumsum(axis=1) / 3
    X[::7, 1] = np.nan
    ax = plot.residuals(model, X.ravel(), [4] * 50, against="lag", ax=new_axes())
    centred = X - np.nanmean(X)
    expected = [
        np.nanmean(centred[:, lag:] * centred[:, :-lag]) / np.nanvar(X) for lag in (1, 2, 3)
    ]
    assert_allclose(ax.lines[-1].get_ydata(), expected)
    band = ax.collections[0].get_paths()[0].vertices
    assert band[:, 1].max() == pytest.approx(1.96 / np.sqrt(50))
    with pytest.raises(ValueError, match="no two different residuals within a sequence"):
        plot.residuals(model, X[:, 0], [1] * 50, against="lag", ax=new_axes())


def test_a_chain_in_continuous_time_shows_its_rates():
    values = {
        "startprob": [1, 0],
        "generator": [[0, 12], [0.5, 0]],
        "means": [0, 1],
        "covars": [1, 1],
    }
    model = hmm.ContinuousTimeHMM.from_params(emissions=hmm.emissions.Gaussian(), time=1, **values)
    assert {"12", "0.5"} < set(texts(plot.transitions(model, ax=new_axes())))


def test_two_close_steps_between_long_gaps_draw_no_wide_block():
    ax = plot.states([0, 0, 1, 1], [0] * 4, index=[0, 50, 50.001, 100], ax=new_axes())
    x, y = places_of(plot.style.INK, ax).T
    assert np.ptp(x[(y > 0.3) & (y < 0.7) & (abs(x - 50) < 40)]) < 3


def test_a_path_may_be_the_whole_result_of_annotate():
    pd = pytest.importorskip("pandas")
    X = pd.Series([0, 9, 9, 0, 0, 9], pd.to_datetime(["2020", "2021"] * 3))  # the dates restart
    model = hmm.PoissonHMM.from_params(
        startprob=[0.5, 0.5], transmat=np.full((2, 2), 0.5), lambdas=[1, 9], state_names=["a", "b"]
    )
    ax = plot.states(X, model.annotate(X, [2, 2, 2]), [2, 2, 2], ax=new_axes())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b"]


def test_transitions_are_drawn_at_given_covariates():
    values = {"emissions": hmm.emissions.Gaussian(), "means": [0, 1], "covars": [1, 1]}
    values |= {"startprob": [1, 0], "covariates": [1]}
    slopes = [[0, np.log(3)], [0, 0]]
    by_step = hmm.CovariateHMM.from_params(
        transmat=np.full((2, 2), 0.5), transition_coefs=slopes, **values
    )
    in_time = hmm.ContinuousTimeHMM.from_params(
        time=2, generator=[[0, 12], [0.5, 0]], generator_coefs=slopes, **values
    )
    for model, expected in (by_step, {"0.25", "0.75", "0.5"}), (in_time, {"36", "0.5"}):
        drawn = texts(plot.transitions(model, covariates=[1], ax=new_axes()))
        assert set(drawn) - {"", "0", "1"} == expected
        with pytest.raises(NotImplementedError, match="pass them as covariates="):
            plot.transitions(model)
        with pytest.raises(ValueError, match="covariates has 2 rows"):
            plot.transitions(model, covariates=[1, 2])
