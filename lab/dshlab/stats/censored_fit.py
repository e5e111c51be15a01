"""The log-normal fit of duration on size, for durations that may be only lower bounds.

The model is `log T = a + b x + s e` with standard normal `e`. It is solved in the parameters
`(a/s, b/s, 1/s)`, where the log-likelihood is concave and each residual `z` is a dot product.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # `scipy.special` takes 0.2 s to load, so it is left until it is used.
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

# Newton stops once a step moves the residuals by less than this, in standard deviations. The
# error left is about the square of that step, so a refit is good to about 1% of its own shift.
_FIT_TOLERANCE = 1e-6
_REFIT_TOLERANCE = 1e-2
_MAX_STEPS = 60
_MAX_HALVINGS = 30
_SINGULAR_BELOW = 1e-11
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True, slots=True)
class Sample:
    """Durations to fit. Rows that share a `unit` (a session, a process) are not independent."""

    predictors: Floats  # One row an observation, one column a predictor.
    log_ms: Floats
    finished: Flags  # Where false, `log_ms` is a lower bound.
    unit: Ints


@dataclass(frozen=True, slots=True)
class CensoredFit:
    """A fit and its leave-one-unit-out refits. Estimates are ordered `(a, b..., s)`."""

    center: Floats  # Subtracted from the predictors.
    estimate: Floats
    refits: Floats  # One row for each of `units`.
    units: Ints
    log_likelihood: float

    @property
    def covariance(self) -> Floats:
        """The jackknife covariance of the estimate."""
        shifts = self.refits - self.estimate
        count = len(shifts)
        return np.asarray((count - 1) / count * shifts.T @ shifts)


def fit_censored(sample: Sample) -> CensoredFit | None:
    """Fit the sample and jackknife it over units; return None if any fit fails to converge."""
    units, unit = np.unique(sample.unit, return_inverse=True)
    if len(units) < 3:
        return None
    data = _Rows.of(sample)
    solution, converged = data.maximise(data.least_squares(), _FIT_TOLERANCE)
    refits = _leave_each_out(data, unit, solution) if converged else None
    if refits is None:
        return None
    widening = math.sqrt(len(units) / (len(units) - 2))  # Few units understate the spread.
    solutions = np.vstack([solution, refits])
    estimates = np.column_stack([solutions[:, :-1], np.full(len(solutions), widening)])
    estimates /= solutions[:, -1:]
    estimates[:, 0] += sample.log_ms.mean()
    return CensoredFit(
        center=sample.predictors.mean(axis=0),
        estimate=estimates[0],
        refits=estimates[1:],
        units=units,
        log_likelihood=float(data.scores(solution).sum()),
    )


def best_log_likelihood(sample: Sample) -> float:
    """Return the highest log-likelihood reached, even where no finite estimate attains it."""
    data = _Rows.of(sample)
    return float(data.scores(data.maximise(data.least_squares(), _FIT_TOLERANCE)[0]).sum())


class _Rows(NamedTuple):
    rows: Floats  # Each times a solution is its residual.
    finished: Flags

    @classmethod
    def of(cls, sample: Sample) -> "_Rows":
        predictors, log_ms = sample.predictors, sample.log_ms
        columns = -np.ones(len(log_ms)), predictors.mean(0) - predictors, log_ms - log_ms.mean()
        return cls(np.column_stack(columns), sample.finished)

    def least_squares(self) -> Floats:
        """The solution if every bound were a duration."""
        line = np.append(np.linalg.lstsq(self.rows[:, :-1], -self.rows[:, -1])[0], 1.0)
        return np.asarray(line / math.sqrt(max(np.mean((self.rows @ line) ** 2), 1e-6)), float)

    def scores(self, solutions: Floats) -> Floats:
        """Each row's log-likelihood, under one solution or under one for each row."""
        z = np.einsum("...j,...j->...", self.rows, solutions)
        with np.errstate(invalid="ignore", divide="ignore"):  # A step may make 1/s negative.
            scores = np.log(solutions[..., -1]) - 0.5 * z**2 - _LOG_SQRT_2PI
        scores[~self.finished] = scipy.special.log_ndtr(-z[~self.finished])
        return np.asarray(scores)

    def derivatives(self, solution: Floats, group: Ints) -> tuple[Floats, Floats]:
        """The gradient and the information of each group of rows."""
        slope, curvature = self.rows @ solution, np.ones(len(group))
        z = slope[~self.finished]
        hazard = np.exp(-0.5 * z**2 - _LOG_SQRT_2PI - scipy.special.log_ndtr(-z))
        slope[~self.finished], curvature[~self.finished] = hazard, hazard * (hazard - z)
        columns, finished = self.rows.T, np.bincount(group, self.finished)
        gradient = np.array([np.bincount(group, -slope * one) for one in columns])
        information = np.array(
            [[np.bincount(group, one * other) for other in columns] for one in curvature * columns]
        )
        gradient[-1] += finished / solution[-1]
        information[-1, -1] += finished / solution[-1] ** 2
        return np.asarray(gradient.T, float), np.asarray(information.T, float)

    def maximise(self, solution: Floats, tolerance: float) -> tuple[Floats, bool]:
        """Newton's method, which unlike a general optimiser tells when there is no maximum."""
        value, together = self.scores(solution).sum(), np.zeros(len(self.rows), np.int64)
        for _ in range(_MAX_STEPS):
            steps = _solve(*self.derivatives(solution, together))
            if steps is None:
                break
            if self.movement(solution, steps)[0] < tolerance:
                return solution + steps[0], True
            for halvings in range(_MAX_HALVINGS):
                further = solution + steps[0] / 2**halvings
                if (reached := self.scores(further).sum()) >= value - 1e-10 * (1 + abs(value)):
                    break
            else:
                break
            solution, value = further, reached
        return solution, False

    def movement(self, solution: Floats, steps: Floats) -> Floats:
        """The root mean square change that each step makes to the residuals, or to their scale."""
        squares = np.einsum("bi,ij,bj->b", steps, self.rows.T @ self.rows, steps) / len(self.rows)
        return np.asarray(np.maximum(np.sqrt(np.abs(squares)), np.abs(steps[:, -1] / solution[-1])))


def _leave_each_out(data: _Rows, unit: Ints, solution: Floats) -> Floats | None:
    """One pass gives every refit its first step. Among many units, most need no other."""
    gradient, information = data.derivatives(solution, unit)
    steps = _solve(gradient.sum(axis=0) - gradient, information.sum(axis=0) - information)
    if steps is None:
        return None
    refits = solution + steps
    for left_out in np.flatnonzero(data.movement(solution, steps) >= _REFIT_TOLERANCE):
        rest = _Rows(data.rows[unit != left_out], data.finished[unit != left_out])
        start = refits[left_out] if refits[left_out, -1] > 0 else solution
        refits[left_out], converged = rest.maximise(start, _REFIT_TOLERANCE)
        if not converged:
            return None
    return refits


def _solve(gradient: Floats, information: Floats) -> Floats | None:
    """Return the Newton steps, or None if the data leave some direction undetermined."""
    if not np.isfinite(information).all():
        return None
    eigenvalues = np.linalg.eigvalsh(information)
    if (eigenvalues[:, 0] <= _SINGULAR_BELOW * eigenvalues[:, -1]).any():
        return None
    return np.asarray(np.linalg.solve(information, gradient[:, :, None])[:, :, 0])
