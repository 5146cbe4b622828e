"""The observed information, against a numerical Hessian of `log_likelihood` in all parameters."""

import numpy as np

import ghmm_bayes as gb


def compute_standard_errors(X, build_model, parameters):
    """Return the standard errors of `parameters`, from central differences of the log-likelihood."""

    def compute_log_likelihood(offsets):
        return gb.log_likelihood(X, build_model(*(parameters + offsets)))

    steps = np.diag(1e-3 * np.abs(parameters))
    hessian = np.empty(steps.shape)
    for i, j in np.ndindex(hessian.shape):
        parallel_sum = compute_log_likelihood(steps[i] + steps[j]) + compute_log_likelihood(-steps[i] - steps[j])
        opposite_sum = compute_log_likelihood(steps[i] - steps[j]) + compute_log_likelihood(steps[j] - steps[i])
        hessian[i, j] = (parallel_sum - opposite_sum) / (4 * steps[i, i] * steps[j, j])
    return np.sqrt(np.linalg.inv(-hessian).diagonal())


def test_standard_errors_match_hessian_for_overdispersed_counts():
    # The counts vary more than the fitted Poisson distribution allows, so the outer product of the scores is too large.
    X, _ = gb.Model(3.5, (0.09, 0.35), center=7.5, family="poisson", tails=10).simulate(250, seed=0)
    fit = gb.fit(X, noise="poisson+white")

    def build_model(low, high, up, down):
        return gb.Model((high - low) / 2, (up, down), center=(high + low) / 2, family="poisson")

    expected = compute_standard_errors(X, build_model, np.array([*fit.model.levels.ravel(), *fit.model.delta]))
    np.testing.assert_allclose(fit.estimates.se[["level −1", "level +1", "up", "down"]], expected, rtol=0.01)


def test_standard_errors_match_hessian_for_autoregression():
    X, _ = gb.Model(1, (0.02, 0.04), ar=[0.5, 0.2], tails=6).simulate(1000, seed=0)
    fit = gb.fit(X, ar_order=2)
    model = fit.model

    def build_model(snr, up, down, center, variance, *ar):
        return gb.Model(np.sqrt(snr * variance), (up, down), center=center - 1, cov=variance, ar=ar)

    parameters = np.array([model.snr, *model.delta, model.center.item() + 1, model.cov.item(), *model.ar])
    expected = compute_standard_errors(X, build_model, parameters)[:3]
    np.testing.assert_allclose(fit.estimates.se[["snr", "up", "down"]], expected, rtol=0.02)
