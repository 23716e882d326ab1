"""The posterior mean of a linear model under a spike-and-slab prior, by expectation propagation.

Each coefficient's prior and each row's likelihood is approximated by a Gaussian *site*. A site is
updated so that, times its *cavity* (the posterior without it), it has the mean and variance that
the exact factor would give. Variances are in units of the noise variance.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from askwood.jit.compiler import kernel
from askwood.utils.threads import check_cancelled

ITERATION_COUNT = 6
STEP_SIZE = 0.7  # damps the updates, which are simultaneous
SLAB_VARIANCES = 0.02 * 4.0 ** np.arange(5)
SLAB_PROBABILITIES = 0.6 * 0.4 ** np.arange(5)
# The signal ratio is the base scores' loss over the leave-one-out loss, less one. Above this value,
# the slabs' variances grow in proportion to it, and the spikes' to its square.
WEAK_SIGNAL_RATIO = 0.19
MAX_SIGNAL_RATIO = 100.0
INTERCEPT_VARIANCE = 4.0
LOGIT_NOISE_VARIANCE = 4.0  # the inverse of the log loss's maximum curvature
MIN_SITE_PRECISION = 1e-3
MIN_VARIANCE = 1e-9
# A fifth of the usual pi / 8, which measured as underconfident where classes are separable.
VARIANCE_SHRINKAGE = 0.08
_QUADRATURE_POINTS, _QUADRATURE_WEIGHTS = np.polynomial.hermite_e.hermegauss(13)


class Prior(NamedTuple):
    """For each coefficient, a mixture of a narrow Gaussian (the spike) and `SLAB_VARIANCES`."""

    spike_variance: np.ndarray
    slab_odds: np.ndarray


class _Gaussians(NamedTuple):
    """Independent Gaussians in natural parameters, as (outputs, coefficients or rows)."""

    precision: np.ndarray
    shift: np.ndarray  # the precision times the mean

    @property
    def mean(self) -> np.ndarray:
        return self.shift / self.precision

    def move_towards(self, other: _Gaussians) -> _Gaussians:
        pairs = zip(self, other, strict=True)
        return _Gaussians(*(old + STEP_SIZE * (new - old) for old, new in pairs))


class _Posterior(NamedTuple):
    coefficients: np.ndarray  # (outputs, 1 + columns), the intercept first
    coefficient_cavities: _Gaussians
    row_cavities: _Gaussians  # the leave-one-out distributions of the scores
    noise_variance: float


def fit_posterior_mean(
    design: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    base_scores: np.ndarray,
    prior: Prior,
    class_count: int,
) -> np.ndarray:
    """Return the coefficients (outputs, 1 + columns) that add to `base_scores` (rows, outputs).

    The first coefficient is the intercept. `class_count=0` means regression.
    """
    output_count = base_scores.shape[1]
    weight = np.maximum(weight / weight.mean(), MIN_VARIANCE)
    if class_count:
        unit = LOGIT_NOISE_VARIANCE**0.5
        signs = np.where(y == np.arange(class_count)[-output_count:, None], 1.0, -1.0)
        initial = _Gaussians(np.full(signs.shape, LOGIT_NOISE_VARIANCE), np.zeros(signs.shape))
        row_sites = _match_likelihood(initial, signs, weight, base_scores.T)
    else:
        residuals = y - base_scores[:, 0]
        unit = np.abs(residuals).max() or 1.0
        row_sites = _Gaussians(weight[None], (weight * residuals / unit)[None])

    def compute_loss(scores: np.ndarray) -> float:
        if not class_count:
            return (weight * ((residuals - scores) / unit) ** 2).sum()
        offsets = _compute_log_odds(base_scores.T + scores)
        return (weight * np.logaddexp(0.0, -signs * offsets)).sum()

    def compute_scale(posterior: _Posterior) -> float:
        """Return `unit`, shrunk so that uncertain scores give less extreme probabilities."""
        if not class_count:
            return unit
        variance = unit**2 * (weight / posterior.row_cavities.precision).mean()
        return unit / np.sqrt(1 + VARIANCE_SHRINKAGE * variance)

    null_loss = compute_loss(np.zeros(base_scores.T.shape))
    variance = prior.spike_variance + 2 * SLAB_VARIANCES[0] * np.minimum(prior.slab_odds, 1.0)
    precision = np.tile(1 / variance, (output_count, 1))
    prior_sites = _Gaussians(precision, np.zeros_like(precision))
    posterior = _compute_posterior(design, prior_sites, row_sites)
    for _ in range(ITERATION_COUNT):
        check_cancelled()
        scores = compute_scale(posterior) * posterior.row_cavities.mean
        signal_ratio = (
            null_loss / (compute_loss(scores) + null_loss / MAX_SIGNAL_RATIO + 1e-300) - 1
        )
        noise_variance = posterior.noise_variance
        if class_count:
            noise_variance = 1.0
            row_sites = row_sites.move_towards(
                _match_likelihood(posterior.row_cavities, signs, weight, base_scores.T)
            )
        prior_sites = prior_sites.move_towards(
            _match_prior(posterior.coefficient_cavities, prior, signal_ratio, noise_variance)
        )
        posterior = _compute_posterior(design, prior_sites, row_sites)
    return posterior.coefficients * compute_scale(posterior)


def _match_prior(
    cavities: _Gaussians, prior: Prior, signal_ratio: float, noise_variance: float
) -> _Gaussians:
    """Return the coefficients' sites, under a prior that is widened if the signal is strong."""
    growth = max(signal_ratio / WEAK_SIGNAL_RATIO, 1.0)
    spikes = prior.spike_variance * growth**2
    slabs = np.append(0.0, SLAB_VARIANCES) * growth
    variances = (slabs[:, None] + spikes)[:, None]  # (components, 1, coefficients)
    odds = np.vstack([np.ones_like(spikes), SLAB_PROBABILITIES[:, None] * prior.slab_odds])
    precision, shift = cavities
    shrunk = variances / (1 + variances * precision)
    means = shrunk * shift
    exponents = means * shift / (2 * noise_variance)
    mass = odds[:, None] * np.sqrt(shrunk / variances) * np.exp(exponents - exponents[-1])
    mass /= mass.sum(axis=0)
    mean = (mass * means).sum(axis=0)
    variance = (mass * (shrunk + (means - mean) ** 2 / noise_variance)).sum(axis=0)
    # A bimodal posterior would give a site of negative precision.
    min_precision = np.minimum(0.5 / variance, 1 / slabs[-2])
    site_precision = np.maximum(1 / variance - precision, min_precision)
    return _Gaussians(site_precision, mean * (site_precision + precision) - shift)


def _match_likelihood(
    cavities: _Gaussians, signs: np.ndarray, weight: np.ndarray, base_scores: np.ndarray
) -> _Gaussians:
    """Return the rows' sites under the log loss. Other classes are fixed at their cavity means."""
    unit = LOGIT_NOISE_VARIANCE**0.5
    offsets = _compute_log_odds(base_scores + unit * cavities.mean) - unit * cavities.mean
    points = _QUADRATURE_POINTS[:, None, None] / np.sqrt(cavities.precision) + cavities.mean
    losses = weight * np.logaddexp(0.0, -signs * (offsets + unit * points))
    mass = _QUADRATURE_WEIGHTS[:, None, None] * np.exp(losses.min(axis=0) - losses)
    mass /= mass.sum(axis=0)
    mean = (mass * points).sum(axis=0)
    variance = (mass * (points - mean) ** 2).sum(axis=0) + MIN_VARIANCE
    precision = (1 / variance - cavities.precision).clip(MIN_SITE_PRECISION * weight, weight)
    return _Gaussians(precision, mean * (precision + cavities.precision) - cavities.shift)


def _compute_log_odds(scores: np.ndarray) -> np.ndarray:
    """Return each class's log odds against the rest, from raw `scores` (outputs, rows)."""
    if len(scores) == 1:
        return scores
    scores = scores - scores.max(axis=0)
    odds = np.exp(scores)
    return scores - np.log(odds.sum(axis=0) - odds + MIN_VARIANCE)


def _compute_posterior(
    design: np.ndarray, prior_sites: _Gaussians, row_sites: _Gaussians
) -> _Posterior:
    """Condition in the space of the rows, which are fewer than the columns where time matters."""
    output_count, row_count = row_sites.precision.shape
    column_count = design.shape[1]
    prior_means = prior_sites.mean
    # Each row is a linear function of independent standard normals: the intercept, the
    # coefficients and the rows' noise.
    scales = np.column_stack(
        (np.full(output_count, INTERCEPT_VARIANCE**0.5), prior_sites.precision**-0.5)
    )
    residuals = row_sites.mean - np.einsum("rc,oc->or", design, prior_means)
    means, explained = np.empty((2, output_count, 1 + column_count + row_count))
    for output in range(output_count):
        factors = np.zeros((row_count, 1 + column_count + row_count))
        factors[:, 0] = scales[output, 0]
        np.multiply(design, scales[output, 1:], out=factors[:, 1 : 1 + column_count])
        np.fill_diagonal(factors[:, 1 + column_count :], row_sites.precision[output] ** -0.5)
        orthonormalize_rows(factors, residuals[output])
        means[output] = np.einsum("rc,r->c", factors, residuals[output])
        explained[output] = np.einsum("rc,rc->c", factors, factors)
    coefficients = means[:, : 1 + column_count] * scales
    coefficients[:, 1:] += prior_means
    explained = explained.clip(MIN_VARIANCE, 1 - MIN_VARIANCE)
    noise, noise_explained = means[:, -row_count:], explained[:, -row_count:]
    precision = prior_sites.precision / (1 - explained[:, 1:-row_count])
    row_precision = row_sites.precision * noise_explained / (1 - noise_explained)
    row_means = row_sites.mean - noise / np.sqrt(row_sites.precision) / noise_explained
    return _Posterior(
        coefficients,
        _Gaussians(
            precision - prior_sites.precision, precision * coefficients[:, 1:] - prior_sites.shift
        ),
        _Gaussians(row_precision, row_precision * row_means),
        max((noise**2).sum() / noise_explained.sum(), MIN_VARIANCE),
    )


@partial(kernel, fastmath={"reassoc"})
def orthonormalize_rows(matrix: np.ndarray, values: np.ndarray) -> None:
    """Apply modified Gram-Schmidt to `matrix` in place, and the same row operations to `values`.

    `matrix` must end in a positive diagonal block. Unlike LAPACK's, the result does not depend on
    the thread count of BLAS.
    """
    row_count, column_count = matrix.shape
    for row in range(row_count):
        for earlier in range(row + 1):
            nonzero_count = column_count - row_count + earlier + 1
            product = 0.0
            for column in range(nonzero_count):
                product += matrix[row, column] * matrix[earlier, column]
            if earlier == row:
                product = product**-0.5
                values[row] *= product
                for column in range(nonzero_count):
                    matrix[row, column] *= product
            else:
                values[row] -= product * values[earlier]
                for column in range(nonzero_count):
                    matrix[row, column] -= product * matrix[earlier, column]
