"""Estimates and densities at the extremes, against closed forms and exact arithmetic."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from family_cases import CASES, multinomial_given_sum, stats
from numpy.testing import assert_allclose

from rapidhmm import HMM
from rapidhmm import emissions as e


def one_state(family, **parameters):
    values = {name: np.atleast_2d(value) for name, value in parameters.items()}
    return HMM.from_params(startprob=[1], transmat=[[1]], emissions=family, **values)


def log_factorial(n):
    """To 40 digits: exact for small numbers, and Stirling's series for large ones."""
    if n < 100:
        return Decimal(math.factorial(n)).ln()
    n = Decimal(n)
    return n * n.ln() - n + (2 * Decimal(math.pi) * n).ln() / 2 + 1 / (12 * n) - 1 / (360 * n**3)


@pytest.fixture
def many_digits():
    with localcontext(prec=60):
        yield


@pytest.mark.parametrize(
    ("x", "mean", "r"), [(10**12 + 10**6, 10**12, 10**13), (3, 2, 10**15), (0, 10**12, 2)]
)
def test_negative_binomial_densities_do_not_cancel(x, mean, r, many_digits):
    p = Decimal(r) / (r + mean)
    orders = log_factorial(x + r - 1) - log_factorial(r - 1) - log_factorial(x)
    expected = float(orders + r * p.ln() + x * (1 - p).ln())
    model = one_state(e.NegativeBinomial(), means=mean, dispersions=r)
    assert model.score([x]) == pytest.approx(expected, abs=1e-8)


def test_multinomial_densities_do_not_cancel(many_digits):
    a, b = 10**12 + 10**6, 3 * 10**12
    orders = log_factorial(a + b) - log_factorial(a) - log_factorial(b)
    expected = float(orders + a * Decimal("0.25").ln() + b * Decimal("0.75").ln())
    model = one_state(e.Multinomial(a + b), emissionprob=[0.25, 0.75])
    assert model.score([[a, b]]) == pytest.approx(expected, abs=1e-8)
    assert model.score([[a, np.nan]]) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("factor", [1, 2000])
def test_an_incomplete_row_of_unknown_total_is_taken_given_its_sum(factor):
    X = CASES["multinomial"].sample(20, 0.3)[0] * factor
    shares = np.array([0.5, 0.2, 0.3])
    expected = sum(multinomial_given_sum({"emissionprob": shares}, row) for row in X)
    assert one_state(e.Multinomial(), emissionprob=shares).score(X) == pytest.approx(expected)


def test_a_multinomial_checks_its_trials_and_remembers_them_for_sampling():
    assert HMM(1, e.Multinomial()).fit([[1, 4], [3, 2]]).sample(3, 0)[0].sum() == 15
    with pytest.raises(ValueError, match="n_trials must be one number"):
        HMM(1, e.Multinomial([5, 6])).fit([[1, 4], [3, 3]]).sample(1)
    with pytest.raises(ValueError, match=r"X\[1, 0\] adds up to 6, but n_trials is 5"):
        HMM(1, e.Multinomial(5)).fit([[1, 4], [3, 3]])


@pytest.mark.parametrize(
    ("family", "centre", "spread"),
    [
        (e.Gamma(), 1e9, 1),
        (e.LogNormal(), 1e9, 1),
        (e.VonMises(), 1, 1e-9),
        (e.VonMises(), 0, 1e-9),
    ],
)
def test_a_narrow_state_beside_a_wide_one_reaches_its_normal_limit(family, centre, spread, rng):
    narrow = rng.normal(centre, spread, 500)
    model = HMM(2, family).fit(np.r_[narrow, rng.uniform(2, 3, 500)], states=np.repeat([0, 1], 500))
    found = model._parameters().family.log_density(e.Block(narrow[:, None]))[:, 0]
    assert_allclose(found, stats.norm.logpdf(narrow, narrow.mean(), narrow.std()), atol=1e-3)


@pytest.mark.parametrize("shape", [0.1, 1, 30, 5000])
def test_gamma_estimates_agree_with_scipy(shape, rng):
    X = rng.gamma(shape, 3, 300)
    assert HMM(1, e.Gamma()).fit(X).shapes_[0, 0] == pytest.approx(stats.gamma.fit(X, floc=0)[0])


@pytest.mark.parametrize("concentration", [0, 1, 2.5, 30, 5000])
def test_von_mises_estimates_agree_with_scipy(concentration, rng):
    X = rng.vonmises(3, concentration, 300)
    model, (k, mean, _) = HMM(1, e.VonMises()).fit(X), stats.vonmises.fit(X, fscale=1)
    assert_allclose([model.concentrations_[0, 0], model.means_[0, 0]], [k, mean], 1e-6)


@pytest.mark.parametrize("dof", [1, 4, 30, 1000])
def test_degrees_of_freedom_converge_in_few_iterations(dof, rng):
    X = rng.standard_t(dof, 2000)
    model = HMM(1, e.StudentT(), n_init=1, n_iter=40, tol=1e-3).fit(X)
    assert model.monitor_.converged
    assert model.score(X) > stats.t.logpdf(X, *stats.t.fit(X)).sum() - 0.02


def test_counts_without_excess_variance_reach_the_poisson_likelihood(rng):
    X = rng.binomial(10, 0.4, 500)
    model = HMM(1, e.NegativeBinomial(), n_init=1, n_iter=3).fit(X)
    assert model.score(X) == pytest.approx(stats.poisson.logpmf(X, X.mean()).sum(), abs=1e-4)


@pytest.mark.parametrize(
    "family", [e.Gamma(), e.LogNormal(), e.StudentT(), e.Exponential(), e.VonMises()]
)
@pytest.mark.degenerate
def test_a_state_on_one_value_has_collapsed_but_a_constant_column_has_not(family, rng):
    states, value = np.repeat([0, 1], 30), 0.0 if isinstance(family, e.Exponential) else 1.0

    def has_collapsed(X):
        fitted = HMM(2, family).fit(X, states=states)._parameters().family
        return fitted.for_training(e.Block(X), 2).has_collapsed()

    varied = rng.uniform(1, 2, 60)
    assert has_collapsed(np.where(states, varied, value)[:, None])
    assert not has_collapsed(np.c_[varied, np.full(60, value)])


@pytest.mark.parametrize("name", ["exponential", "gamma", "log-normal", "t"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.degenerate
def test_a_change_of_units_changes_only_the_jacobian(name, unit):
    X, states = CASES[name].sample(100)
    X[states == 1, 0] = 0 if name == "exponential" else 1  # so that a floor is at work
    plain, scaled = (
        HMM(2, CASES[name].family).fit(data, states=states).score(data) for data in (X, unit * X)
    )
    assert scaled + X.size * np.log(unit) == pytest.approx(plain, abs=1e-2)


@pytest.mark.parametrize("shape", [0.1, 1, 7, 1e5])
def test_weibull_estimates_solve_the_likelihood_equations(shape, rng):
    X = 3 * rng.weibull(shape, 500)
    model = HMM(1, e.Weibull(), n_iter=4, tol=-np.inf).fit(X)
    u = model.shapes_.item() * np.log(X / model.scales_.item())
    assert_allclose([np.exp(u).mean(), (u * np.expm1(u)).mean()], 1, 1e-8)


@pytest.mark.parametrize(("a", "b"), [(0.1, 0.5), (2, 3), (0.5, 3000), (800, 2)])
def test_beta_estimates_are_scipys(a, b, rng):
    X = rng.beta(a, b, 500)
    model, (a, b, _, _) = HMM(1, e.Beta()).fit(X), stats.beta.fit(X, floc=0, fscale=1)
    assert_allclose([model.means_.item(), model.precisions_.item()], [a / (a + b), a + b], 1e-6)


def test_a_narrow_beta_state_does_not_cancel(rng):
    X = rng.normal(0.3, 1e-9, 500)
    model = HMM(1, e.Beta()).fit(X)
    assert model.precisions_.item() == pytest.approx(0.21 / X.var(), rel=1e-4)
    assert model.score(X) == pytest.approx(stats.norm.logpdf(X, X.mean(), X.std()).sum(), abs=1e-3)


@pytest.mark.parametrize("scale", [1e-9, 0.01])
def test_a_narrow_wrapped_cauchy_state_is_a_cauchy_one(scale, rng):
    X = rng.standard_cauchy(500).clip(-100, 100)
    model = HMM(1, e.WrappedCauchy(), tol=1e-9).fit(np.pi + scale * X)
    assert -np.log(model.concentrations_.item()) / scale == pytest.approx(
        stats.cauchy.fit(X)[1], 0.01
    )


@pytest.mark.parametrize(
    "name", ["weibull", "wrapped cauchy", "beta", "zero-inflated gamma", "zero-inflated poisson"]
)
def test_batches_come_close_to_one_fit(name):
    case = CASES[name]
    X, model = case.sample(6000, 0.05)[0], HMM(2, case.family, random_state=0)
    for batch in np.split(X, 30):
        model.partial_fit(batch)
    assert model.score(X) > case.model().score(X) - 15


@pytest.mark.parametrize(
    ("family", "values", "frozen", "x"),
    [
        (e.Weibull(), {"scales": 2, "shapes": 3}, stats.weibull_min(3, 0, 2), [1e-30, 1, 15]),
        (e.Beta(), {"means": 0.2, "precisions": 50}, stats.beta(10, 40), [1e-20, 0.3, 0.9999]),
        (
            e.WrappedCauchy(),
            {"means": np.pi, "concentrations": 0.7},
            stats.wrapcauchy(0.7, -np.pi),
            [-3, 0.5, 3.1],
        ),
    ],
)
def test_residuals_follow_scipys_tails(family, values, frozen, x):
    lower = frozen.cdf(x)
    expected = np.where(lower < 0.5, stats.norm.ppf(lower), stats.norm.isf(frozen.sf(x)))
    assert_allclose(one_state(family, **values).pseudo_residuals(x).ravel(), expected, 1e-8)


@pytest.mark.parametrize("family", [e.VonMises(), e.WrappedCauchy()])
def test_degrees_are_refused_but_whole_turns_are_not(family, rng):
    angles = rng.vonmises(1, 0.5, 300)
    for degrees in np.degrees(angles), np.degrees(angles) % 360, np.degrees(angles / 4).round():
        with pytest.raises(ValueError, match=r"column 0 runs from.*radians"):
            HMM(1, family).fit(degrees)
    turned = angles + 2 * np.pi * rng.integers(-20, 20, 300)
    assert_allclose(HMM(1, family).fit(turned).means_, HMM(1, family).fit(angles).means_)


def test_a_narrow_weibull_state_is_not_held_back_by_another_far_above_it(rng):
    low, high = rng.weibull(200, 500), 1000 * rng.weibull(3, 500)
    chain = {"startprob": [0.5, 0.5], "transmat": [[0.9, 0.1], [0.1, 0.9]]}
    model = HMM.from_params(emissions=e.Weibull(), **chain, scales=[1, 1000], shapes=[20, 3])
    shape, _, scale = stats.weibull_min.fit(low, 200, floc=0, scale=1)
    model.fit(np.r_[low, high])
    assert_allclose([model.shapes_[0, 0], model.scales_[0, 0]], [shape, scale], rtol=1e-3)
