"""The log-normal fit of duration on size, for durations that may be only lower bounds.

The model is `log T = a + b x + s e` with standard normal `e`. It is solved in the parameters
`(a/s, b/s, 1/s)`, where the log-likelihood is concave and each residual `z` is a dot product.
"""

import math
from dataclasses import dataclass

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
_MAX_BATCH_CELLS = 1_000_000
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_NO_UNIT = -1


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
    held_out_scores: Floats  # Each unit's mean log-likelihood under the fit that left it out.

    @property
    def covariance(self) -> Floats:
        """The jackknife covariance of the estimate."""
        shifts = self.refits - self.estimate
        count = len(shifts)
        return np.asarray((count - 1) / count * shifts.T @ shifts)


def fit_censored(sample: Sample) -> CensoredFit | None:
    """Fit the sample and jackknife it over units; return None if any fit fails to converge."""
    likelihood = _Likelihood(sample)
    count = len(likelihood.units)
    if count < 3:
        return None
    solution, converged = likelihood.maximise()
    refits = likelihood.leave_each_out(solution) if converged else None
    if refits is None:
        return None
    # Few units understate the spread.
    widening = math.sqrt(count / (count - 2))
    return CensoredFit(
        center=likelihood.center,
        estimate=likelihood.to_estimates(solution[None], widening)[0],
        refits=likelihood.to_estimates(refits, widening),
        units=likelihood.units,
        log_likelihood=likelihood.total(solution),
        held_out_scores=likelihood.mean_by_unit(refits / widening),
    )


def best_log_likelihood(sample: Sample) -> float:
    """Return the highest log-likelihood reached, even where no finite estimate attains it."""
    likelihood = _Likelihood(sample)
    return likelihood.total(likelihood.maximise()[0])


class _Likelihood:
    """The log-likelihood of a sample, evaluated for many left-out units at once.

    Finished rows enter through one small matrix a unit, so only censored rows are ever revisited.
    """

    def __init__(self, sample: Sample) -> None:
        self.units, self._unit = np.unique(sample.unit, return_inverse=True)
        self.center: Floats = sample.predictors.mean(axis=0)
        self._mean_log_ms = float(sample.log_ms.mean())
        self._finished = finished = sample.finished
        self._rows = np.column_stack(
            [
                -np.ones(len(finished)),
                self.center - sample.predictors,
                sample.log_ms - self._mean_log_ms,
            ]
        )
        self._width = self._rows.shape[1]
        self._mean_square = self._rows.T @ self._rows / len(finished)
        self._censored = self._rows[~finished]
        self._censored_squares = _outer_products(self._censored)
        self._censored_unit = self._unit[~finished]
        # The extra last row is zero, so indexing with _NO_UNIT leaves nothing out.
        squares = self._sum_by_unit(_outer_products(self._rows[finished]), self._unit[finished])
        counts = np.bincount(self._unit[finished], minlength=len(self.units) + 1)
        self._squares_without = (squares.sum(axis=0) - squares).reshape(
            -1, self._width, self._width
        )
        self._finished_without = counts.sum() - counts

    def maximise(self) -> tuple[Floats, bool]:
        """Solve for all units, starting from least squares on the values as they stand."""
        design, response = self._mean_square[:-1, :-1], self._mean_square[:-1, -1]
        coefficients = np.append(np.linalg.lstsq(design, -response, rcond=None)[0], 1.0)
        spread = math.sqrt(max(coefficients @ self._mean_square @ coefficients, 1e-6))
        solutions, converged = self._newton(
            coefficients[None] / spread, np.array([_NO_UNIT]), _FIT_TOLERANCE
        )
        return solutions[0], converged

    def leave_each_out(self, solution: Floats) -> Floats | None:
        """Refit without each unit.

        Every refit starts at the full solution, so all first steps come from one pass over the
        data. Among many units that step is already within tolerance; the others carry on.
        """
        everyone = np.arange(len(self.units))
        starts = np.tile(solution, (len(everyone), 1))
        gradient, information = self._finished_derivatives(starts, everyone)
        hazard, curvature = _hazard_and_curvature(self._censored @ solution)
        own_gradient = self._sum_by_unit(hazard[:, None] * self._censored, self._censored_unit)
        own_information = self._sum_by_unit(
            curvature[:, None] * self._censored_squares, self._censored_unit
        )
        gradient -= own_gradient.sum(axis=0) - own_gradient[:-1]
        information += (own_information.sum(axis=0) - own_information[:-1]).reshape(
            information.shape
        )
        steps = _solve(information, gradient)
        if steps is None:
            return None
        refits = starts + steps
        unsettled = everyone[self._movement(starts, steps) >= _REFIT_TOLERANCE]
        batch = max(1, _MAX_BATCH_CELLS // max(1, len(self._censored)))
        for begin in range(0, len(unsettled), batch):
            left_out = unsettled[begin : begin + batch]
            start = np.where(refits[left_out, -1:] > 0, refits[left_out], solution)
            refits[left_out], converged = self._newton(start, left_out, _REFIT_TOLERANCE)
            if not converged:
                return None
        return refits

    def total(self, solution: Floats) -> float:
        return float(self._values(solution[None], np.array([_NO_UNIT]))[0])

    def mean_by_unit(self, solutions: Floats) -> Floats:
        """Score each unit's rows under that unit's own row of `solutions`."""
        z = np.einsum("ij,ij->i", self._rows, solutions[self._unit])
        scores = np.log(solutions[:, -1])[self._unit] - 0.5 * z**2 - _LOG_SQRT_2PI
        scores[~self._finished] = scipy.special.log_ndtr(-z[~self._finished])
        return np.asarray(np.bincount(self._unit, scores) / np.bincount(self._unit))

    def to_estimates(self, solutions: Floats, widening: float) -> Floats:
        spread = 1 / solutions[:, -1:]
        estimates = np.hstack([solutions[:, :-1] * spread, spread * widening])
        estimates[:, 0] += self._mean_log_ms
        return estimates

    def _newton(self, starts: Floats, left_out: Ints, tolerance: float) -> tuple[Floats, bool]:
        solutions, values = starts, self._values(starts, left_out)
        for _ in range(_MAX_STEPS):
            gradient, information = self._derivatives(solutions, left_out)
            steps = _solve(information, gradient)
            if steps is None:
                break
            if self._movement(solutions, steps).max() < tolerance:
                return solutions + steps, True
            for _ in range(_MAX_HALVINGS):
                new_values = self._values(solutions + steps, left_out)
                worse = ~(new_values >= values - 1e-10 * (1 + np.abs(values)))
                if not worse.any():
                    break
                steps[worse] /= 2
            else:
                break
            solutions, values = solutions + steps, new_values
        return solutions, False

    def _values(self, solutions: Floats, left_out: Ints) -> Floats:
        squares = np.einsum("bi,bij,bj->b", solutions, self._squares_without[left_out], solutions)
        # A step that makes 1/s negative gives NaN, which the line search treats as worse.
        with np.errstate(invalid="ignore", divide="ignore"):
            density = self._finished_without[left_out] * (np.log(solutions[:, -1]) - _LOG_SQRT_2PI)
        survival = scipy.special.log_ndtr(-solutions @ self._censored.T) * self._kept(left_out)
        return np.asarray(density - 0.5 * squares + survival.sum(axis=1))

    def _derivatives(self, solutions: Floats, left_out: Ints) -> tuple[Floats, Floats]:
        gradient, information = self._finished_derivatives(solutions, left_out)
        hazard, curvature = _hazard_and_curvature(solutions @ self._censored.T)
        kept = self._kept(left_out)
        gradient -= (hazard * kept) @ self._censored
        information += ((curvature * kept) @ self._censored_squares).reshape(information.shape)
        return gradient, information

    def _finished_derivatives(self, solutions: Floats, left_out: Ints) -> tuple[Floats, Floats]:
        information = self._squares_without[left_out]  # Indexing by an array copies.
        gradient = -np.einsum("bij,bj->bi", information, solutions)
        count, precision = self._finished_without[left_out], solutions[:, -1]
        gradient[:, -1] += count / precision
        information[:, -1, -1] += count / precision**2
        return gradient, information

    def _kept(self, left_out: Ints) -> Flags:
        return np.asarray(self._censored_unit != left_out[:, None])

    def _movement(self, solutions: Floats, steps: Floats) -> Floats:
        """The root mean square change that each step makes to the residuals, or to their scale."""
        squares = np.einsum("bi,ij,bj->b", steps, self._mean_square, steps)
        rescaling = np.abs(steps[:, -1] / solutions[:, -1])
        return np.asarray(np.maximum(np.sqrt(np.abs(squares)), rescaling))

    def _sum_by_unit(self, values: Floats, unit: Ints) -> Floats:
        sums = [np.bincount(unit, column, minlength=len(self.units) + 1) for column in values.T]
        return np.column_stack(sums).astype(np.float64)


def _outer_products(rows: Floats) -> Floats:
    return (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), rows.shape[1] ** 2)


def _hazard_and_curvature(z: Floats) -> tuple[Floats, Floats]:
    """The first and second derivatives of minus the normal log-survival function."""
    hazard = np.exp(-0.5 * z**2 - _LOG_SQRT_2PI - scipy.special.log_ndtr(-z))
    return hazard, hazard * (hazard - z)


def _solve(information: Floats, gradient: Floats) -> Floats | None:
    """Return the Newton steps, or None if the data leave some direction undetermined."""
    if not np.isfinite(information).all():
        return None
    eigenvalues = np.linalg.eigvalsh(information)
    if (eigenvalues[:, 0] <= _SINGULAR_BELOW * eigenvalues[:, -1]).any():
        return None
    return np.asarray(np.linalg.solve(information, gradient[:, :, None])[:, :, 0])
