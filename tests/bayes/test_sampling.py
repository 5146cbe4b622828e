"""`sample_posterior`, and the functions that read its result, which share one expensive sample."""

import subprocess
import sys

import arviz as az
import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

import ghmm_bayes as gb
from ghmm_bayes.bayes import storage
from tests.bayes.helpers import sample_without_warning

MODEL = gb.Model([0, 1], 0.01)
X, ETA = MODEL.simulate(1000, seed=0)


@pytest.fixture(scope="module")
def idata():
    """Return four chains of 500 draws for `X`, with every optional group."""
    with pytest.warns(UserWarning, match="LOO-PIT"):
        return gb.sample_posterior(
            X, standard=True, seed=0, log_likelihood=True, predictive=True, paths=True, draws=500
        )


def test_sample_posterior_resolves_sign_when_first_channel_has_no_signal(idata):
    assert gb.diagnose(idata).ok
    assert (idata.posterior.theta.values[..., 1] > 0.8).all()
    assert np.abs(gb.posterior_proba(idata) - gb.smooth_proba(X, MODEL)).mean() < 0.01


def test_sample_posterior_draws_depend_on_seed_but_not_on_cores(idata):
    serial_idata = gb.sample_posterior(X.tolist(), standard=True, seed=0, draws=500, cores=1)
    np.testing.assert_array_equal(serial_idata.posterior.theta, idata.posterior.theta)


@pytest.mark.parametrize(
    "seed", [None, 7, 2**70, np.random.default_rng(0)], ids=["none", "int", "long int", "generator"]
)
@pytest.mark.filterwarnings("ignore::ghmm_bayes.PosteriorWarning")
def test_recorded_seed_reproduces_draws(seed):
    posterior = gb.sample_posterior(X, standard=True, seed=seed).posterior
    repeated_posterior = gb.sample_posterior(X, standard=True, seed=posterior.attrs["seed"]).posterior
    np.testing.assert_array_equal(repeated_posterior.theta, posterior.theta)


@pytest.mark.parametrize(
    ("theta", "delta", "n"),
    [
        pytest.param(1, 0.02, 300, id="strong signal"),
        pytest.param(0.15, 0.02, 300, id="weak signal"),
        pytest.param(0.7, 1e-9, 200, id="no flip"),
    ],
)
def test_sample_posterior_moments_match_grid_integration(theta, delta, n):
    X, _ = gb.Model(theta, delta).simulate(n, seed=0)
    # Midpoint rules. The prior is logistic for log θ², and uniform for log δ.
    log_snr_grid = np.concatenate([np.arange(-30, -4, 0.5), np.arange(-4, 1, 0.04)])
    theta_grid = np.exp(log_snr_grid / 2)
    theta_prior = stats.logistic.pdf(log_snr_grid, scale=1.5) * np.gradient(log_snr_grid)
    log_delta_grid = np.linspace(np.log(0.1 / n), np.log(0.5), 121)[1::2]
    log_likelihoods = np.empty((len(theta_grid), len(log_delta_grid)))
    for i, j in np.ndindex(log_likelihoods.shape):
        log_likelihoods[i, j] = gb.log_likelihood(X, gb.Model(theta_grid[i], np.exp(log_delta_grid[j])))
    weights = np.exp(log_likelihoods - log_likelihoods.max()) * theta_prior[:, None]

    posterior = sample_without_warning(X, standard=True, draws=4000).posterior
    theta_draws = posterior.theta.values[..., 0]
    log_delta_draws = np.log(posterior.delta.values)
    for draws, grid in [(theta_draws, theta_grid[:, None]), (log_delta_draws, log_delta_grid)]:
        for order in (1, 2):
            expected_moment = (weights * grid**order).sum() / weights.sum()
            assert abs((draws**order).mean() - expected_moment) < 4 * az.mcse(draws**order)


def test_sample_posterior_recovers_general_model_in_tiny_units(tmp_path):
    unit = 1e-12
    model = gb.Model([-1, 0.2], (0.01, 0.04), center=[3, 0], cov=[[1, 0.5], [0.5, 2]], ar=[0.5])
    lengths = [1000] * 4
    X, _ = model.simulate(4000, seed=0, lengths=lengths)
    X[[5, 2000]] = np.nan
    X[77] = 1e5  # an outlier
    idata = sample_without_warning(X * unit, lengths=lengths, draws=150, tune=150, chains=2)

    storage.save_posterior(idata, tmp_path / "posterior.nc")
    idata = az.from_netcdf(tmp_path / "posterior.nc")

    oriented_model = model.swapped()  # +1 is the higher level of the first channel
    true_values = {
        "levels": oriented_model.levels * unit,
        "delta": oriented_model.delta,
        "sigma": np.sqrt([1, 2]) * unit,
        "correlation": 0.5 / np.sqrt(2),
        "ar": model.ar,
    }
    for name, true_value in true_values.items():
        draws = idata.posterior[name].values
        assert (np.abs(draws.mean(axis=(0, 1)) - true_value) < 4 * draws.std(axis=(0, 1))).all()
    assert np.abs(gb.posterior_proba(idata, draws=200) - gb.fit(X, lengths=lengths).proba).mean() < 0.005
    for component in ("order 1", "outliers"):
        assert component in idata.posterior.attrs["held_fixed"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        pytest.param({"draws": 0}, "draws must be", id="no draws"),
        pytest.param({"two_states": False, "paths": True}, "paths=True requires two_states", id="paths of null model"),
        pytest.param({"draws": 10**9, "predictive": True}, "GiB", id="out of memory"),
    ],
)
def test_sample_posterior_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        gb.sample_posterior(X, standard=True, **options)


def test_sample_posterior_leaves_process_state_unchanged():
    # Some libraries change the process when they are imported, so they are imported before the first measurement.
    script = """
import logging, os, warnings
import arviz, nutpie, pymc, pytensor.link.numba.dispatch, scipy.signal, scipy.stats
import ghmm_bayes as gb

def get_process_state():
    loggers = [logging.getLogger(name) for name in (None, "pymc", "pytensor", "nutpie", "numba", "arviz")]
    logger_settings = [(logger.level, logger.disabled, [*logger.handlers, *logger.filters]) for logger in loggers]
    return list(warnings.filters), logger_settings, dict(os.environ)

state_before = get_process_state()
X, _ = gb.Model(1, 0.05).simulate(300, seed=0)
gb.sample_posterior(X, standard=True, draws=50, chains=2, seed=0, log_likelihood=True, predictive=True)
assert get_process_state() == state_before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_netcdf_round_trip_preserves_result(idata, tmp_path):
    storage.save_posterior(idata, tmp_path / "posterior.nc")
    loaded = az.from_netcdf(tmp_path / "posterior.nc")
    np.testing.assert_array_equal(gb.posterior_proba(loaded, draws=50), gb.posterior_proba(idata, draws=50))
    assert gb.diagnose(loaded).verdict == loaded.posterior.attrs["verdict"]
    assert loaded.posterior_predictive.X.shape == (4, 500, 1000, 2)
    assert loaded.prior_predictive.X.shape == (1, 500, 1000, 2)


def test_prior_draws_are_not_relabelled(idata):
    positive_fraction = (idata.prior.theta.values > 0).mean()
    assert abs(positive_fraction - 0.5) < 4 * 0.5 / np.sqrt(1000)


def test_loo_effective_parameter_count_matches_model(idata):
    loo = az.loo(idata)
    assert loo.n_data_points == 1000
    assert 1.5 < loo.p < 5  # two for θ, and about one for δ


def test_posterior_flips_intervals_cover_true_flips(idata):
    times = gb.posterior_flips(idata).times
    true_indices = np.flatnonzero(np.diff(ETA)) + 1
    confident_flips = times[times.probability > 0.99]
    assert len(confident_flips) > len(true_indices) / 2
    contains_true_flip = [
        ((flip.low <= true_indices) & (true_indices <= flip.high)).any() for flip in confident_flips.itertuples()
    ]
    assert np.mean(contains_true_flip) > 0.8


def test_sampled_paths_agree_with_posterior_flips_and_posterior_proba(idata):
    flip_counts = gb.posterior_flips(idata).counts
    assert flip_counts.mean() == pytest.approx(idata.posterior.flips.values.mean(), abs=4 * flip_counts.std() / 15)
    positive_fractions = (idata.predictions.eta.values > 0).mean(axis=(0, 1))
    assert np.abs(positive_fractions - gb.posterior_proba(idata)).max() < 5 * 0.5 / 44  # 44² is about 2000 paths


def test_predictive_check_passes_correct_model(idata):
    assert gb.predictive_check(idata).p_values.min() > 0.01


def test_predictive_check_detects_autocorrelated_noise():
    signal = np.outer(ETA, MODEL.theta)
    autocorrelated_noise = lfilter([0.8], [1, -0.6], X - signal, axis=0)
    check = gb.predictive_check(sample_without_warning(signal + autocorrelated_noise, standard=True))
    assert "autocorrelation" in repr(check).splitlines()[0]


def test_posterior_plots_use_given_axes(idata):
    axes = gb.plots.chains(idata, ("theta", "delta"))
    assert [ax.get_ylabel() for ax in axes[:, 0]] == ["theta[0]", "theta[1]", "delta"]
    assert gb.plots.prior_posterior(idata, ax=axes[0])[1] is axes[0, 1]
    assert gb.plots.predictive(gb.predictive_check(idata, draws=20), axes[:, 0])[0].get_xlabel() == "lag"
