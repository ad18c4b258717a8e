"""Padded batches, weights, threads and sparse transitions, against each sequence on its own."""

import tracemalloc

import numpy as np
import problems
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import rapidhmm as hmm
from rapidhmm.arrays import sequences

WITH_TOTALS = [hmm.forward, hmm.backward, hmm.posteriors, hmm.pairwise_posteriors, hmm.viterbi]
FUNCTIONS = [*WITH_TOTALS, hmm.viterbi_trellis, hmm.gradients]
LENGTHS = np.array([5, 0, 21, 1, 2, 0, 21, 9])


@pytest.fixture(params=["one group", "groups of two", "each alone"])
def groups(request, monkeypatch):
    if request.param != "one group":
        monkeypatch.setattr(sequences, "_CACHED_CELLS", 1)
        monkeypatch.setattr(sequences, "_MIN_GROUP_SEQUENCES", 1 + ("two" in request.param))


def batch(rng, n=3, stacked=False):
    """Start, transitions, emissions and end, with NaN in the padding."""
    start, trans, _, end, _ = problems.make(n, (1,), "zeros", "mild", True)
    emissions = rng.normal(size=(len(LENGTHS), 21, n))
    emissions[np.arange(21) >= LENGTHS[:, None]] = np.nan
    if stacked:
        trans = trans + rng.normal(size=(len(LENGTHS), 20, n, n))
        trans[np.arange(20) >= LENGTHS[:, None] - 1] = np.nan
    return start, trans, emissions, end


def call(function, arguments, lengths=LENGTHS, **options):
    return function(*arguments[:3], lengths, log_endprob=arguments[3], **options)


def alone(arguments, b, length):
    start, trans, emissions, end = arguments
    return start, trans[b, : length - 1] if trans.ndim == 4 else trans, emissions[b, :length], end


def assert_all_close(got, wanted):
    for one, other in zip(got, wanted, strict=True):
        assert np.shape(one) == np.shape(other)
        assert_allclose(one, other, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("function", [*WITH_TOTALS, hmm.viterbi_trellis])
def test_a_batch_gives_each_sequence_its_own_results(groups, blocks, rng, function, stacked):
    arguments = batch(rng, stacked=stacked)
    found = call(function, arguments)
    wanted = [np.full_like(table, -(table.dtype.kind == "i")) for table in found]
    for b in np.flatnonzero(LENGTHS):
        for table, own in zip(
            wanted, call(function, alone(arguments, b, LENGTHS[b]), None), strict=True
        ):
            table[(b, slice(len(own))) if np.ndim(own) else b] = own
    assert_all_close(found, wanted)
    assert found[1].shape[:2] == (8, 20 if function is hmm.pairwise_posteriors else 21)


def weighted_gradients(arguments, weights, lengths=LENGTHS):
    totals, (start, trans, emissions, end) = np.zeros(len(lengths)), map(np.zeros_like, arguments)
    for b in np.flatnonzero(lengths):
        answer = reference.solve(*alone(arguments, b, lengths[b]))
        totals[b], emissions[b, : lengths[b]] = answer.log_likelihood, weights[b] * answer.gamma
        start += weights[b] * answer.gamma[0]
        end += weights[b] * answer.gamma[-1]
        if trans.ndim == 4:
            trans[b, : lengths[b] - 1] = weights[b] * answer.xi
        else:
            trans += weights[b] * answer.xi.sum(axis=0)
    return totals, start, trans, emissions, end


WEIGHTS = {
    "none": None,
    "equal": np.full(8, -0.25),
    "zero": np.zeros(8),
    "positive": np.arange(1.0, 9),
    "negative": -np.arange(8.0),
    "mixed": np.array([2, 1, -3, 0, 1e-70, 5, 0, -0.5]),
}


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("name", WEIGHTS)
def test_weights_multiply_each_sequences_gradient(groups, blocks, rng, name, stacked):
    arguments, weights = batch(rng, 4, stacked), WEIGHTS[name]
    wanted = weighted_gradients(arguments, np.ones(8) if weights is None else weights)
    found = call(hmm.gradients, arguments, weights=weights)
    assert_all_close(found, wanted)
    assert_allclose(found.log_emissions, wanted[3], rtol=1e-9)  # zero and tiny weights too

    start, trans, emissions, end = arguments
    steps, kept = np.arange(21) < LENGTHS[:, None], LENGTHS > 0
    pairs = steps[:, 1:] if stacked else ...
    end_to_end = start, trans[pairs], emissions[steps], end
    found = call(
        hmm.gradients,
        end_to_end,
        LENGTHS[kept],
        weights=weights if weights is None else weights[kept],
    )
    assert_all_close(
        found, (wanted[0][kept], wanted[1], wanted[2][pairs], wanted[3][steps], wanted[4])
    )


@pytest.mark.parametrize("leading", [(20,), (1, 20), (8, 1), (1, 1), (1,)])
def test_a_stack_broadcasts_over_sequences_or_steps(groups, rng, leading):
    start, _, emissions, end = batch(rng)
    stack = rng.normal(size=(*leading, 3, 3))
    full = np.broadcast_to(stack, (8, 20, 3, 3)).copy()
    wanted = list(weighted_gradients((start, full, emissions, end), np.ones(8)))
    shared = tuple(k for k in (0, 1) if (1, *leading)[k - 2] == 1)
    wanted[2] = wanted[2].sum(axis=shared).reshape(stack.shape)
    assert_all_close(call(hmm.gradients, (start, stack, emissions, end)), wanted)
    stack.flat[4] = np.nan
    with pytest.raises(ValueError, match=r"log_transmat\[0, (0, )?1, 1\] is nan"):
        call(hmm.forward, (start, stack, emissions, end))


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("impossible", [[2], [0, 3, 7], [0, 2, 3, 4, 6, 7]])
def test_an_impossible_sequence_leaves_the_others_alone(groups, rng, impossible, stacked):
    arguments, lengths = batch(rng, stacked=stacked), LENGTHS.copy()
    arguments[2][impossible, LENGTHS[impossible] // 2] = -np.inf
    lengths[impossible] = 0
    for function in hmm.posteriors, hmm.pairwise_posteriors, hmm.viterbi, hmm.gradients:
        wanted = call(function, arguments, lengths)
        wanted[0][impossible] = -np.inf
        assert_all_close(call(function, arguments), wanted)
    assert_all_close([call(hmm.forward, arguments)[0]], [wanted[0]])


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("shape", [(0, 4, 2), (3, 0, 2), (3, 1, 2)])
def test_a_batch_may_have_no_sequences_or_no_steps(function, shape):
    found = function(np.zeros(2), np.zeros((2, 2)), np.zeros(shape), [0] * shape[0])
    for table in found:
        assert (table == -(table.dtype.kind == "i")).all()
    assert len(found[0]) == shape[0]


@pytest.mark.parametrize("dtype", ["float16", "float32", ">f8", "longdouble", "int8"])
def test_any_type_and_layout_gives_the_same_answer(groups, rng, dtype):
    start, trans, _, end = batch(rng)
    emissions = rng.integers(-5, 5, (3, 21, 8)).astype(dtype).T
    wanted = call(hmm.gradients, (start, trans, np.ascontiguousarray(emissions, float), end), None)
    for form in emissions, emissions.copy("C"), emissions.tolist():
        assert_all_close(call(hmm.gradients, (start, trans, form, end), None), wanted)


def test_a_large_batch_is_not_copied(rng):
    emissions = rng.standard_normal((2000, 100, 20), np.float32)
    tracemalloc.start()
    hmm.viterbi(np.zeros(20), np.zeros((20, 20)), emissions, np.arange(2000) % 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < emissions.nbytes / 4


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("form", ["padded", "end to end", "one long"])
def test_results_do_not_depend_on_the_threads(rng, function, form):
    start, trans, _, end, _ = problems.make(8, (1,), with_end=True)
    emissions, lengths = rng.normal(size=(200, 1000, 8)), rng.integers(1, 1000, 200)
    if form != "padded":
        emissions, lengths = emissions.reshape(-1, 8), None if "long" in form else [1000] * 200
    if function is hmm.pairwise_posteriors:
        start, trans, emissions, end = start[:3], trans[:3, :3], emissions[..., :3], end[:3]
    arguments = start, trans, emissions, end
    for one, other in zip(
        *(call(function, arguments, lengths, n_jobs=k) for k in (None, 3)), strict=True
    ):
        assert_array_equal(one, other)


def test_the_gradient_of_a_long_sequence_adds_up_over_its_spans(rng):
    start, trans, _, end, _ = problems.make(12, (1,), with_end=True)
    arguments = start, trans, rng.normal(size=(200_000, 12)), end
    found = call(hmm.gradients, arguments, None, weights=[-2], n_jobs=2)
    assert found.log_likelihood == pytest.approx(call(hmm.forward, arguments, None)[0], rel=1e-12)
    assert_allclose(found.log_transmat.sum(axis=1), found.log_emissions[:-1].sum(axis=0))
    assert_allclose(found.log_transmat.sum(axis=0), found.log_emissions[1:].sum(axis=0))
    assert found.log_transmat.sum() == pytest.approx(-2 * 199_999)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": [4, 5]}, r"lengths\[1\] is 5, but must be from 0 to 4"),
        ({"lengths": [-1, 1]}, r"lengths\[0\] is -1"),
        ({"lengths": [4]}, r"lengths has shape \(1,\), but must have \(2,\)"),
        ({"lengths": [1, 3]}, r"log_emissions\[1, 2, 0\] is nan"),
        ({"log_emissions": np.zeros((2, 4, 3))}, r"must have \(2, 4, 2\): sequences by steps"),
        ({"log_transmat": np.zeros((2, 4, 2, 2))}, r"log_transmat .* must have \(2, 3, 2, 2\)"),
        ({"log_transmat": np.full((2, 3, 2, 2), np.inf)}, r"log_transmat\[1, 0, 0, 0\] is inf"),
        ({"log_startprob": [0, np.nan]}, r"log_startprob\[1\] is nan"),
        ({"n_jobs": 0}, "n_jobs is 0"),
    ],
)
def test_a_bad_argument_is_named_with_its_place(function, change, message):
    emissions = np.zeros((2, 4, 2))
    emissions[:, 2:] = np.nan
    good = {"log_startprob": [0, 0], "log_transmat": np.eye(2), "log_emissions": emissions}
    with pytest.raises(ValueError, match=message):
        function(**good | {"lengths": [1, 2]} | change)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1], "weights has shape"), ([1] * 7 + [np.inf], r"weights\[7\] is inf")],
)
def test_bad_weights_are_refused(rng, weights, message):
    with pytest.raises(ValueError, match=message):
        call(hmm.gradients, batch(rng), weights=weights)


def test_a_second_order_chain_takes_a_padded_batch(groups, rng):
    chain, emissions = hmm.SecondOrderChain(rng.normal(size=(4, 4, 4))), batch(rng)[2]
    emissions[6, 3] = -np.inf
    for method in chain.viterbi, chain.posteriors:
        found = method(emissions, LENGTHS, n_jobs=2)
        totals, table = np.zeros(8), np.full_like(found[1], -(found[1].dtype.kind == "i"))
        totals[6] = -np.inf
        for b in 0, 2, 3, 4, 7:
            totals[b], table[b, : LENGTHS[b]] = method(emissions[b, : LENGTHS[b]])
        assert_all_close(found, (totals, table))


# ---- Sparse transitions


def stored(trans):
    possible = np.nonzero(trans > -np.inf)
    return sparse.coo_array((trans[possible], possible), trans.shape)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("structure", ["dense", "sparse", "left-right"])
def test_sparse_transitions_give_the_results_of_their_matrix(isa, rng, function, structure):
    for n in 1, 3, 40:
        start, trans, _, end, _ = problems.make(n, (1,), structure, "mild", True)
        emissions = batch(rng, n)[2]  # with 1 state, and in a left-right chain, a score is 0
        found = call(function, (start, stored(trans), emissions, end))
        found = [x.toarray() if sparse.issparse(x) else x for x in found]
        assert_all_close(found, call(function, (start, trans, emissions, end)))


@pytest.mark.parametrize("kind", ["csr_array", "csc_array", "coo_array", "csr_matrix", "dia_array"])
def test_the_gradient_of_sparse_transitions_has_their_class(kind):
    start, trans, emissions, _, _ = problems.make(5, (9,), "banded")
    given = getattr(sparse, kind)(stored(trans).astype(np.float32))
    found = hmm.gradients(start, given, emissions).log_transmat
    assert type(found) is type(given)
    assert_allclose(found.toarray(), reference.solve(start, trans, emissions).xi.sum(0), atol=1e-6)


def test_the_most_states_need_no_matrix():
    n = 65536
    ring = sparse.csr_array((np.zeros(n), (np.arange(n), (np.arange(n) + 1) % n)))
    found = hmm.gradients(np.zeros(n), ring, np.zeros((3, n)))
    assert found.log_likelihood == pytest.approx(np.log(n))
    assert_allclose(found.log_transmat.data, 2 / n)
    assert hmm.forward([0], sparse.csr_array((1, 1)), [[0], [0]]).log_likelihood == -np.inf


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (sparse.csr_array(reference.log(np.eye(3))), "has lost the scores of 0"),
        (sparse.dia_array(([[0.0, -1, -1]], [0]), (3, 3)), "in the dia format"),
        (sparse.coo_array(([np.nan], ([2], [1])), (3, 3)), r"log_transmat\[2, 1\] is nan"),
        (sparse.csr_array((3, 4)), r"log_transmat has shape \(3, 4\)"),
    ],
)
def test_bad_or_ambiguous_sparse_transitions_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        hmm.forward(np.zeros(3), given, np.zeros((2, 3)))


@pytest.mark.parametrize("argument", range(3))
def test_a_masked_score_is_refused_and_not_read_as_the_value_under_it(argument):
    arguments = [np.ones(2), np.ones((2, 2)), np.ones((3, 2))]
    arguments[argument].flat[1] = 0
    with pytest.raises(ValueError, match=r"1\] is nan"):
        hmm.forward(*map(np.ma.log, arguments))


def test_padding_may_be_masked():
    scores = np.ma.log(np.array([[[0.5], [0.25]], [[0.5], [0]]], np.float32))
    assert_allclose(hmm.forward([0], [[0]], scores, [2, 1])[0], np.log([0.125, 0.5]), rtol=1e-6)
