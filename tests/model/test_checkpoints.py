"""A fit that resumes from its checkpoint ends where an unbroken one does."""

import os
import subprocess
import sys

import every_family
import numpy as np
import pytest
from large_support import FAMILIES, Shelf, assert_same_model, example, regimes, twin

import rapidhmm as hmm
from rapidhmm.compat import first_checkpoints
from rapidhmm.data.block import Block
from rapidhmm.training import fit
from rapidhmm.training import monitor as stopping

KILLED = """
import os, sys, numpy as np, rapidhmm
class Fatal:
    def __iter__(self):
        if os.path.exists(sys.argv[2]) and rapidhmm.load(sys.argv[2]).monitor_.iter == 1:
            os._exit(9)
        return iter(np.load(sys.argv[1]))
rapidhmm.GaussianHMM(2, random_state=0).fit(Fatal(), checkpoint=sys.argv[2], checkpoint_interval=0)
"""


def interrupt(model, X, path, monkeypatch, after=2, **extras):
    """Run a fit that gets Ctrl-C in the iteration that follows so many."""
    reports = []

    def is_over(monitor, objective):
        if len(reports) == after:
            raise KeyboardInterrupt
        reports.append(objective)
        return stopping.is_over(monitor, objective)

    with monkeypatch.context() as patch:
        patch.setattr(fit, "is_over", is_over)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, checkpoint=path, checkpoint_interval=0, **extras)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.degenerate
def test_every_family_resumes_to_the_same_bits(name, tmp_path, monkeypatch):
    model, sequences = example(name)
    model.set_params(n_iter=5, tol=-np.inf)
    expected, path = twin(model).fit(sequences), tmp_path / "fit.hmm"
    interrupt(model, sequences, path, monkeypatch)
    assert hmm.load(path).monitor_.iter == 2
    monkeypatch.setattr(fit, "template_for", None)  # a fresh start would reach the same result
    assert_same_model(model.fit(sequences, checkpoint=path), expected, 0)
    assert model.monitor_.history == expected.monitor_.history
    assert_same_model(hmm.load(path), expected, 0)


@pytest.mark.parametrize("unknown", [0, 0.8])
def test_a_fit_with_known_states_and_weights_resumes(unknown, rng, tmp_path, monkeypatch):
    sequences, path = regimes(3, 50), tmp_path / "fit.hmm"
    states = [np.where(rng.random(len(x)) < unknown, -1, x[:, 0] > 1) for x in sequences]
    extras = {"states": states, "sample_weight": [2, 0, 1]}
    model = hmm.GMMHMM(2, 2, n_iter=5, tol=-np.inf, random_state=0)
    expected = twin(model).fit(sequences, **extras)
    interrupt(model, sequences, path, monkeypatch, **extras)
    assert_same_model(model.fit(sequences, checkpoint=path, **extras), expected, 0)


def test_a_killed_process_resumes_to_the_same_bits(tmp_path):
    X, path = np.array([x[:50] for x in regimes(4, 100)]), tmp_path / "fit.hmm"
    np.save(tmp_path / "X.npy", X)
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "X.npy", path]).returncode == 9
    expected, shelf = hmm.GaussianHMM(2, random_state=0).fit(Shelf(X)), Shelf(X)
    model = hmm.GaussianHMM(2, random_state=0, n_jobs=2).fit(shelf, checkpoint=path)
    assert_same_model(model, expected, 0)
    assert model.monitor_.history == expected.monitor_.history
    assert shelf.passes == 2 + expected.monitor_.iter - 1


def test_a_finished_fit_is_not_run_again(tmp_path):
    sequences, path = regimes(3, 50), tmp_path / "fit.hmm"
    first, shelf = hmm.GaussianHMM(2).fit(Shelf(sequences), checkpoint=path), Shelf(sequences)
    again = hmm.GaussianHMM(2).fit(shelf, checkpoint=path)
    assert_same_model(again, first, 0)
    assert again.monitor_.converged
    assert shelf.passes == 2


def test_other_data_or_settings_are_refused_and_the_file_stays(tmp_path, monkeypatch):
    sequences, path = regimes(3, 50), tmp_path / "fit.hmm"
    model = hmm.GaussianHMM(2, random_state=0, tol=-np.inf, n_iter=5)
    interrupt(model, sequences, path, monkeypatch)
    before, assigned = path.read_bytes(), twin(model)
    assigned.startprob_ = [1, 0]
    for other, X, extras, difference in [
        (model, [*sequences[:2], sequences[2] + 1e-12], {}, "data"),
        (model, np.concatenate(sequences), {}, "data"),
        (model, sequences, {"sample_weight": [1, 2, 1]}, "data"),
        (twin(model).set_params(random_state=1), sequences, {}, "random_state"),
        (twin(model).set_params(transmat_prior=2), sequences, {}, "transmat_prior"),
        (assigned, sequences, {}, "start values"),
    ]:
        with pytest.raises(ValueError, match=f"differs in: {difference}\\."):
            other.fit(X, checkpoint=path, **extras)
    assert path.read_bytes() == before


def test_a_file_that_is_no_checkpoint_is_not_replaced(tmp_path):
    sequences, path = regimes(3, 50), tmp_path / "fit.hmm"
    hmm.GaussianHMM(2).fit(sequences, checkpoint=path)
    hmm.load(path).fit(sequences[:1]).save(path)
    with pytest.raises(ValueError, match="no fit left as its checkpoint"):
        hmm.GaussianHMM(2).fit(sequences, checkpoint=path)
    path.write_text("notes")
    with pytest.raises(ValueError, match="checkpoint is not one of this fit"):
        hmm.GaussianHMM(2).fit(sequences, checkpoint=path)
    assert path.read_text() == "notes"
    with pytest.raises(FileNotFoundError, match="no such folder"):
        hmm.GaussianHMM(2).fit(sequences, checkpoint=tmp_path / "absent" / "fit.hmm")


def test_a_checkpoint_that_another_program_holds_does_not_end_the_fit(tmp_path, monkeypatch):
    def held(draft, target):
        if os.path.exists(target):
            raise PermissionError(13, "Access is denied")
        os.replace(draft, target)

    monkeypatch.setattr("rapidhmm.safe_write._replace", held)
    model = hmm.GaussianHMM(2, n_iter=3, tol=-np.inf, random_state=0)
    with pytest.warns(UserWarning, match="checkpoint is behind"):
        model.fit(regimes(2, 50), checkpoint=tmp_path / "fit.hmm", checkpoint_interval=0)
    assert (model.monitor_.iter, hmm.load(tmp_path / "fit.hmm").monitor_.iter) == (3, 0)


@pytest.mark.parametrize("hold", [list, Shelf])
def test_the_first_release_read_some_frames_as_objects(hold, rng, tmp_path, monkeypatch):
    pd = pytest.importorskip("pandas")
    counts = pd.array([None, *rng.poisson(9, 59)])
    frame = pd.DataFrame({"n": counts, "flag": rng.random(60) < 0.5, "m": rng.poisson(3.0, 60)})
    objects = every_family.Frame(frame.to_numpy(object, na_value=None), list(frame))
    model, path = hmm.PoissonHMM(2, n_iter=4, tol=-np.inf, random_state=0), tmp_path / "fit.hmm"
    interrupt(model, Shelf([objects]) if hold is Shelf else objects, path, monkeypatch)
    monkeypatch.setattr(fit, "template_for", None)
    with pytest.raises(ValueError, match="differs in: data"):
        model.fit(hold([frame[::-1]]), checkpoint=path)
    assert model.fit(hold([frame]), checkpoint=path).monitor_.iter == 4


def test_the_first_release_gave_large_codes_a_wide_table(rng, tmp_path, monkeypatch):
    X, path = 2**18 + rng.integers(0, 3, 50), tmp_path / "fit.hmm"
    model = hmm.CategoricalHMM(2, n_init=1, n_iter=4, tol=-np.inf, random_state=0)
    with monkeypatch.context() as patch:
        patch.setattr("rapidhmm.emissions.categorical.are_codes", lambda numbers: False)
        expected = twin(model).fit(X)
        interrupt(model, X, path, monkeypatch)
    assert model.fit(X, checkpoint=path).score(X) == expected.score(X)


def test_a_checksum_reads_the_bytes_of_doubles_where_they_are_long_doubles(monkeypatch):
    data = Block(np.array([[0.5]]))
    expected = data.checksums()
    monkeypatch.setattr(np, "longdouble", np.float64)
    assert data.checksums() == expected
    assert expected not in first_checkpoints.checksums(data)  # which took their printed form
