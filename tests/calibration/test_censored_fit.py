"""The fit against a general-purpose optimiser, and its shortcuts against the long way."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from dshlab.stats.censored_fit import fit_censored
from dshlab.stats.crossing import find_crossing, held_out_shifts
from planted_history import PlantedHistory


def drawn(**changes):
    turns, _ = PlantedHistory(exponent=2, **changes).draw(np.random.default_rng(1))
    assert 0.1 < 1 - turns.finished.mean() < 0.5
    return turns


def fit_of(turns):
    return fit_censored(turns.sample(np.log(turns.size)))


def row_likelihoods(turns, center, a, b, s):
    z = (np.log(turns.ms) - a - b * (np.log(turns.size) - center)) / s
    return np.where(turns.finished, stats.norm.logpdf(z) - math.log(s), stats.norm.logsf(z))


def optimised(turns, center, start):
    def loss(p):
        return -row_likelihoods(turns, center, p[0], p[1], math.exp(p[2])).mean()

    guess = [start[0], start[1], math.log(start[2])]
    a, b, log_s = optimize.minimize(loss, guess, jac="3-point", options={"gtol": 1e-9}).x
    return np.array([a, b, math.exp(log_s)])


@pytest.mark.parametrize(("sessions", "turns"), [(10, 40), (500, 2_500)])
def test_fit_and_refits_match_an_optimiser(sessions, turns):
    data = drawn(sessions=sessions, turns=turns)
    fit, widening = fit_of(data), [1, 1, math.sqrt(sessions / (sessions - 2))]
    full = optimised(data, fit.center[0], [8, 1, 1])
    assert fit.estimate == pytest.approx(full * widening, abs=1e-5)
    assert fit.log_likelihood == pytest.approx(row_likelihoods(data, fit.center[0], *full).sum())
    for session in range(6):
        refit = optimised(data.select(data.unit != session), fit.center[0], full) * widening
        shift = np.linalg.norm(refit - fit.estimate)
        assert np.linalg.norm(fit.refits[session] - refit) < 0.02 * shift


def test_treating_bounds_as_durations_would_flatten_the_slope():
    data = drawn(sessions=300, turns=3_000)
    assert fit_of(data).estimate[1] == pytest.approx(2, abs=0.08)
    assert fit_of(replace(data, finished=np.ones(len(data), bool))).estimate[1] < 1.8


def test_interval_ends_solve_fiellers_equation():
    fit = fit_of(drawn())
    crossing, k = find_crossing(fit, 5_000, 0.9), stats.t.ppf(0.9875, 8)
    for size, standard_errors in ((crossing.low, -k), (crossing.value, 0), (crossing.high, k)):
        u = np.array([1, math.log(size) - fit.center[0], stats.norm.ppf(0.9)])
        gap = (u @ fit.estimate - math.log(5_000)) / math.sqrt(u @ fit.covariance @ u)
        assert gap == pytest.approx(standard_errors, abs=1e-6)


def test_a_held_out_shift_is_the_crossing_without_that_session():
    data = drawn(sessions=30, turns=120)
    whole, without = fit_of(data), fit_of(data.select(data.unit != 4))
    ratio = find_crossing(without, 5_000, 0.9).value / find_crossing(whole, 5_000, 0.9).value
    assert held_out_shifts(whole, 5_000, 0.9)[4] == pytest.approx(ratio, rel=2e-3)


def test_undetermined_fits_are_none():
    data = drawn()
    assert fit_of(replace(data, finished=np.zeros(len(data), bool))) is None
    assert fit_of(replace(data, size=np.full(len(data), 1_000.0))) is None
    assert fit_of(replace(data, ms=data.size, finished=np.ones(len(data), bool))) is None
