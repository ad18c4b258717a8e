"""Silent states, against enumeration and against the same graph with them multiplied out."""

import pickle
from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp

import rapidhmm
from rapidhmm import ImpossibleSequenceError, Network

SHAPES = ["profile", "loop", "scattered", "dense"]


def random_graph(rng, n, shape, spread=3.0):
    """n states that emit, each with a loop, and n silent ones. A few arcs are parallel."""
    own, silent = np.arange(n), np.arange(n, 2 * n)
    pairs = {
        "profile": [(a[:-1], b[1:]) for a, b in product([own, silent], repeat=2)],
        "loop": [(own, silent), (silent[:-1], 0 * own[1:] + 2 * n - 1), (0 * own + 2 * n - 1, own)],
        "scattered": [rng.integers(2 * n, size=(2, 6 * n))],
        "dense": [divmod(np.arange(4 * n * n), 2 * n)],
    }[shape]
    arcs = np.concatenate([(own, own), *pairs], axis=1)
    arcs = arcs[:, (arcs[0] < arcs[1]) | (arcs[1] < n)]  # no cycle of silent states
    arcs = rng.permutation(np.hstack([arcs, arcs[:, ::7]]), axis=1)
    states = np.arange(2 * n)
    graph = {
        "log_startprob": np.where(states % n < 2, -spread * rng.random(2 * n), -np.inf),
        "sources": arcs[0],
        "targets": arcs[1],
        "log_weights": spread * (0.1 - rng.random(arcs.shape[1])),
        "log_endprob": np.where(states % 4 != 1, -spread * rng.random(2 * n), -np.inf),
        "columns": np.r_[rng.integers(n // 2 + 1, size=n), np.full(n, -7)],
        "silent": silent,
    }
    return renumbered(graph, rng.permutation(2 * n)) if shape == "scattered" else graph


def renumbered(graph, new):
    by_state = {k: graph[k][np.argsort(new)] for k in ("log_startprob", "log_endprob", "columns")}
    return graph | by_state | {k: new[graph[k]] for k in ("sources", "targets", "silent")}


def every_walk(graph, scores):
    """Each path's score, first state, last state, emitting states and arcs."""

    def extend(score, first, state, path, arcs):
        if state not in graph["silent"]:
            if len(path) == len(scores):
                return
            score, path = score + scores[len(path), graph["columns"][state]], [*path, state]
        if len(path) == len(scores):
            yield score + graph["log_endprob"][state], first, state, path, arcs
        for arc in np.flatnonzero(graph["sources"] == state):
            more = score + graph["log_weights"][arc]
            yield from extend(more, first, graph["targets"][arc], path, [*arcs, arc])

    for state in np.flatnonzero(graph["log_startprob"] > -np.inf):
        yield from extend(graph["log_startprob"][state], state, state, [], [])


def assert_all_close(got, wanted):
    for one, other in zip(got, wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("shape", SHAPES[:3])
def test_results_equal_the_sums_over_every_walk(isa, rng, shape):
    graph, scores = random_graph(rng, 3, shape), rng.normal(size=(3, 2))
    joint, firsts, lasts, paths, arcs = zip(*every_walk(graph, scores), strict=True)
    shares, network = np.exp(joint - logsumexp(joint)), Network(**graph)
    wanted = (
        logsumexp(joint),
        [np.bincount(graph["columns"][states], shares, 2) for states in np.transpose(paths)],
        shares @ [np.bincount(own, minlength=network.n_arcs) for own in arcs],
        np.bincount(firsts, shares, 6),
        np.bincount(lasts, shares, 6),
    )
    for beam in None, np.inf:
        assert_all_close(network.expect(scores, beam), wanted)
        assert network.score(scores, beam) == pytest.approx(wanted[0], rel=1e-12)
    best = np.argmax(joint)
    assert_all_close(network.viterbi(scores), (joint[best], paths[best], arcs[best]))


class MultipliedOut:
    """The graph as a matrix between its emitting states, in the sums or the maxima of logs."""

    def __init__(self, graph, add=np.logaddexp):
        self.graph, self.add, n = graph, add, len(graph["columns"])
        self.emits = ~np.isin(np.arange(n), graph["silent"])
        # State n stands before the path, and n + 1 after it.
        matrix = np.full((n + 2, n + 2), -np.inf)
        add.at(matrix, (graph["sources"], graph["targets"]), graph["log_weights"])
        matrix[n, :n], matrix[:n, n + 1] = graph["log_startprob"], graph["log_endprob"]
        for k in graph["silent"]:
            matrix = add(matrix, matrix[:, k, None] + matrix[k])
        self.ways, self.own = matrix, np.flatnonzero(self.emits)
        self.start, self.end = matrix[n, self.own], matrix[self.own, n + 1]
        self.matrix = matrix[np.ix_(self.own, self.own)]

    def run(self, function, scores):
        by_state = scores[:, self.graph["columns"][self.own]]
        return function(self.start, self.matrix, by_state, log_endprob=self.end)

    def expect(self, scores):
        """Each arc gets its share of every way between two emitting states that it lies on."""
        total, starts, pairs, gamma, ends = self.run(rapidhmm.gradients, scores)
        graph, n = self.graph, len(self.emits)
        counts = np.zeros((n + 2, n + 2))
        counts[np.ix_(self.own, self.own)] = pairs
        counts[n, self.own], counts[self.own, n + 1] = starts, ends
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.where(counts > 0, np.log(counts) - self.ways, -np.inf)
        same = np.where(np.eye(n + 2), 0, -np.inf)
        silent = np.r_[~self.emits, False, False]
        before = np.where(silent, self.ways, same)
        after = np.where(silent[:, None], self.ways, same)
        around = self.add.reduce(before[:, :, None] + ratios[:, None], axis=0)
        around = self.add.reduce(around[:, None] + after, axis=2)
        return (
            total,
            gamma @ np.eye(scores.shape[1])[graph["columns"][self.own]],
            np.exp(around[graph["sources"], graph["targets"]] + graph["log_weights"]),
            np.exp(around[n, :n] + graph["log_startprob"]),
            np.exp(around[:n, n + 1] + graph["log_endprob"]),
        )


def check_best_path(graph, network, scores):
    """The arcs form a walk that emits the path, and it has the best score that there is."""
    total, path, arcs = network.viterbi(scores)
    wanted = MultipliedOut(graph, np.maximum).run(rapidhmm.viterbi, scores).log_probability
    walk = np.r_[graph["sources"][arcs[0]], graph["targets"][arcs]]
    assert (graph["sources"][arcs] == walk[:-1]).all()
    assert (walk[~np.isin(walk, graph["silent"])] == path).all()
    along = graph["log_startprob"][walk[0]] + graph["log_endprob"][walk[-1]]
    along += graph["log_weights"][arcs].sum()
    along += scores[np.arange(len(path)), graph["columns"][path]].sum()
    assert_all_close((total, along), (wanted, wanted))


@pytest.mark.parametrize("shape", SHAPES)
def test_results_equal_those_of_the_graph_multiplied_out(isa, rng, shape):
    for n, spread in product([1, 2, 7, 9, 26], [3, 60, 900, 1e5]):
        graph, scores = random_graph(rng, n, shape, spread), -spread * rng.random((40, n + 1))
        network, wanted = Network(**graph), MultipliedOut(graph).expect(scores)
        for beam in None, np.inf:
            assert_all_close(network.expect(scores, beam), wanted)
            assert network.score(scores, beam) == pytest.approx(wanted[0], rel=1e-12)
        check_best_path(graph, network, scores)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_beam_prunes_as_on_the_graph_multiplied_out(isa, rng, shape):
    n_changed = 0
    for n, beam in product([7, 30], [0.1, 1, 4, 12]):
        graph, scores = random_graph(rng, n, shape), -6 * rng.random((50, n))
        groups, flat = np.arange(2 * n) // 3, MultipliedOut(graph)
        arcs = np.nonzero(flat.matrix > -np.inf)
        options = {"columns": graph["columns"][flat.own], "groups": groups[flat.own]}
        plain = Network(flat.start, *arcs, flat.matrix[arcs], log_endprob=flat.end, **options)
        network = Network(**graph, groups=groups)
        assert_all_close([network.score(scores, beam)], [plain.score(scores, beam)])
        if network.score(scores, beam) > -np.inf:
            assert_all_close(network.posteriors(scores, beam), plain.posteriors(scores, beam))
        for n_steps in 1, 3, 50:
            assert_all_close(network.spans(n_steps), plain.spans(n_steps))
        n_changed += network.score(scores, beam) < network.score(scores) - 1e-6
    assert n_changed


@pytest.mark.parametrize("beam", [None, np.inf])
def test_a_sequence_too_long_to_keep_is_worked_from_checkpoints(rng, beam):
    graph, scores = random_graph(rng, 40, "loop"), -3 * rng.random((30_000, 21))
    network = Network(**graph)
    assert_all_close(network.expect(scores, beam), MultipliedOut(graph).expect(scores))
    check_best_path(graph, network, scores)


@pytest.mark.parametrize("lead", [5, 100, 137, 139, 700, 1e6])
def test_a_branch_that_falls_far_behind_can_still_win(isa, lead):
    # Two branches that never meet, each a state that returns to itself through a silent one.
    network = Network(np.zeros(4), [0, 2, 1, 3], [2, 0, 3, 1], np.zeros(4), silent=[2, 3])
    scores = -lead * np.repeat([[0.0, 1], [1, 0]], [40, 41], axis=0)
    wanted = np.log(2) + np.logaddexp(-40 * lead, -41 * lead)
    assert network.score(scores) == pytest.approx(wanted, rel=1e-13)
    assert network.posteriors(scores).gamma[0, 1] == pytest.approx(1 / (1 + np.exp(-lead)))
    assert network.viterbi(scores).path.tolist() == [1] * 81


@pytest.mark.parametrize("weight", [-3.0, 3.0, 130.0])
def test_a_long_run_of_silent_states_neither_underflows_nor_overflows(isa, weight):
    n, scores = 600, np.zeros((40, 1))
    states, start = np.arange(n), np.r_[0, np.full(n - 1, -np.inf)]
    ring = Network(start, states, (states + 1) % n, np.full(n, weight), silent=states[1:])
    assert ring.score(scores) == pytest.approx(39 * n * weight, rel=1e-13)
    assert ring.expect(scores).arc_counts == pytest.approx(np.full(n, 39))
    assert ring.viterbi(scores).arcs.tolist() == states.tolist() * 39


@pytest.mark.parametrize("outlier", [-1e30, 1e30, -1e300])
def test_an_outlier_at_one_step_leaves_the_posteriors_and_the_path_alone(isa, rng, outlier):
    network, scores = Network(**random_graph(rng, 12, "profile")), rng.normal(size=(20, 12))
    scores[7] = 0
    wanted, best = network.expect(scores), network.viterbi(scores)
    scores[7] = outlier
    assert_all_close(network.expect(scores), (outlier, *wanted[1:]))
    assert_all_close(network.viterbi(scores), (outlier, *best[1:]))
    assert network.score(scores) == outlier


@pytest.mark.parametrize("stand_in", [-1e10, -1e30, np.finfo(float).min])
def test_a_very_low_score_in_place_of_minus_infinity_gives_the_same_answers(isa, rng, stand_in):
    graph, scores = random_graph(rng, 11, "profile"), rng.normal(size=(30, 6))
    graph["log_weights"][::9] = scores[::3, 1] = -np.inf
    low = {name: np.maximum(graph[name], stand_in) for name in graph if name.startswith("log_")}
    network, exact = Network(**graph | low), Network(**graph)
    for method in Network.expect, Network.viterbi:
        assert_all_close(method(network, np.maximum(scores, stand_in)), method(exact, scores))


def test_a_huge_score_on_a_state_out_of_reach_changes_nothing(isa, rng):
    network = Network([0, -np.inf, -np.inf], [0, 2], [2, 0], [-1, -1], silent=[2])
    scores = np.column_stack([rng.normal(size=9), np.full(9, 1e100)])
    wanted = scores[:, 0].sum() - 16
    assert_all_close([network.score(scores), network.viterbi(scores)[0]], [wanted] * 2)


def test_without_end_scores_a_path_ends_only_in_a_state_that_emits():
    network = Network([0, -np.inf], [0], [1], [5.0], silent=[False, True])
    assert network.n_columns == 1
    assert network.score([[-1.0]]) == pytest.approx(-1)
    assert network.viterbi([[-1.0]]).arcs.tolist() == []
    assert network.score([[-1.0], [-1.0]]) == -np.inf
    with pytest.raises(ImpossibleSequenceError, match="reachable at step 1"):
        network.viterbi([[-1.0], [-1.0]])


def test_ties_go_to_the_lowest_state_and_arc(isa):
    start = [-np.inf, -np.inf, -np.inf, 0]
    network = Network(start, [2, 1, 1, 3, 3, 3], [3, 3, 3, 2, 1, 0], np.zeros(6), silent=[3])
    best = network.viterbi(np.zeros((2, 3)))
    assert (best.path.tolist(), best.arcs.tolist()) == ([1, 0], [4, 1, 5])


def test_the_largest_profile_takes_no_more_than_its_arcs():
    n = 2**15
    own, silent = np.arange(n), np.arange(n, 2 * n)
    arcs = np.hstack([(a[:-1], b[1:]) for a, b in product([own, silent], repeat=2)])
    start, end = (np.where(np.arange(2 * n) % n == k, 0, -np.inf) for k in (0, n - 1))
    options = {"log_endprob": end, "columns": np.zeros(2 * n), "silent": silent}
    profile = Network(start, *arcs, np.zeros(arcs.shape[1]), **options)
    # A path chooses the three columns that emit.
    assert profile.score(np.zeros((3, 1))) == pytest.approx(np.log(n * (n - 1) * (n - 2) / 6))
    assert profile.expect(np.zeros((3, 1))).arc_counts.sum() == pytest.approx(n - 1)


def test_a_copy_agrees_and_its_pickle_names_no_private_class(rng):
    network, scores = Network(**random_graph(rng, 5, "scattered")), rng.normal(size=(9, 3))
    wanted, saved = network.expect(scores), pickle.dumps(network)
    assert saved.count(b"rapidhmm") == 1
    assert_all_close(pickle.loads(saved).expect(scores), wanted)


@pytest.mark.parametrize(
    ("silent", "message"),
    [
        ([1, 2], "silent state [12] leads back to itself"),
        ([3], "silent state 3 leads back to itself"),
        ([0, 1, 2, 3], "at least one must emit"),
        ([4], r"silent\[0\] is 4, but must be a state from 0 to 3"),
        ([True, False], r"silent has shape \(2,\)"),
    ],
)
def test_bad_silent_states_are_refused(silent, message):
    with pytest.raises(ValueError, match=message):
        Network(np.zeros(4), [0, 1, 2, 3], [1, 2, 1, 3], np.zeros(4), silent=silent)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e101])
def test_bad_scores_are_refused_by_place(isa, rng, bad):
    graph, scores = random_graph(rng, 4, "loop"), np.zeros((6, 3))
    network, column = Network(**graph), graph["columns"][0]
    scores[3, column] = bad
    for method in network.score, network.viterbi, network.expect:
        with pytest.raises(ValueError, match=rf"scores\[3, {column}\] is"):
            method(scores)


def graph_of_chains(rng, n_chains, max_length, n_silent, density=0.6):
    """Chains whose ends lead to others' starts. Whole weights make many paths tie."""
    lengths = rng.integers(max_length // 2, max_length, n_chains)
    last, n = lengths.cumsum() - 1, lengths.sum()
    inner, silent = np.setdiff1d(np.arange(n), last), n + np.arange(n_silent)
    ends, starts = np.r_[last, silent], np.r_[last - lengths + 1, silent]
    joins = np.array([(i, j) for i in ends for j in starts if i < j or j < n])
    arcs = np.vstack([np.c_[inner, inner + 1], joins[rng.random(len(joins)) < density]])
    return {
        "log_startprob": -1.0 * rng.integers(3, size=n + n_silent),
        "sources": arcs[:, 0],
        "targets": arcs[:, 1],
        "log_weights": -1.0 * rng.integers(2, size=len(arcs)),
        "log_endprob": -1.0 * rng.integers(3, size=n + n_silent),
        "columns": rng.integers(3, size=n + n_silent),
        "silent": silent,
    }


@pytest.mark.parametrize("n_steps", [1, 2, 9, 30])
def test_a_best_path_along_chains_is_the_best_of_every_walk(isa, rng, n_steps):
    graph, scores = graph_of_chains(rng, 2, 30, 1), rng.normal(size=(n_steps, 3))
    graph["log_weights"] += rng.random(len(graph["sources"]))
    graph["log_startprob"] += rng.random(len(graph["columns"]))
    best, _, _, path, _ = max(every_walk(graph, scores), key=lambda walk: walk[0])
    found = Network(**graph).viterbi(scores)
    assert found.log_probability == pytest.approx(best, abs=1e-12)
    assert graph["columns"][found.path].tolist() == graph["columns"][path].tolist()


@pytest.mark.parametrize(
    ("n_chains", "max_length", "n_silent", "density", "n_steps"),
    [(5, 60, 0, 0.6, 300), (30, 40, 3, 0.6, 300), (48, 8, 0, 0.1, 100_000)],  # with checkpoints
)
def test_chains_break_ties_as_other_graphs_do(
    isa, rng, n_chains, max_length, n_silent, density, n_steps
):
    graph = graph_of_chains(rng, n_chains, max_length, n_silent, density)
    scores = -1.0 * rng.integers(2, size=(n_steps, 3))
    # With a worse twin beside each arc, no state has only one arc into it.
    twins = {key: np.tile(graph[key], 2) for key in ("sources", "targets")}
    twins["log_weights"] = np.r_[graph["log_weights"], graph["log_weights"] - 1]
    found, wanted = (Network(**each).viterbi(scores) for each in (graph, graph | twins))
    for mine, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(mine, theirs)
