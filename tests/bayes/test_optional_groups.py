"""The optional groups of a result, as ArviZ's LOO, LOO-PIT, model comparison and power scaling use them."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

import ghmm_bayes as gb
from ghmm_bayes.bayes import storage
from tests.bayes.helpers import SHORT_RUN, sample_without_warning

pytestmark = pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")


@pytest.mark.parametrize(
    ("model", "options"),
    [
        pytest.param(gb.Model([1], 0.005), {"standard": True}, id="standard"),
        pytest.param(gb.Model(1, 0.01, center=3, ar=[0.7]), {"ar_order": 1}, id="filtered jumps"),
        pytest.param(
            gb.Model(1, 0.01, ar=[0.8], jumps="sharp", cov=0.2), {"noise": "gaussian+sharp"}, id="sharp jumps"
        ),
        pytest.param(gb.Model(0.4, 0.01, center=0.5, family="poisson"), {"noise": "poisson+white"}, id="counts"),
        pytest.param(gb.Model(1, 0.01, tails=3, scale_ratio=2), {"noise": "student+unequal+white"}, id="student"),
    ],
)
def test_saved_posterior_has_uniform_loo_pit_and_recovers_model(model, options, tmp_path):
    X, _ = model.simulate(2000, seed=0)
    X[::50] = np.nan
    path = tmp_path / "posterior.nc"
    storage.save_posterior(
        sample_without_warning(X, log_likelihood=True, predictive=True, **SHORT_RUN, **options), path
    )
    idata = az.from_netcdf(path)

    assert stats.kstest(np.ravel(az.loo_pit(idata)["X"]), "uniform").pvalue > 1e-3
    assert idata.posterior_predictive.attrs["prediction"] == "one step ahead"
    first_draw = storage.read_model_draws(idata).get_draw(0)
    expected_log_likelihood = gb.log_likelihood(X, first_draw.model)
    assert float(idata.log_likelihood.X[0, 0].sum()) == pytest.approx(expected_log_likelihood, abs=1e-8)

    for name in {"theta", "center", "tails", "scale_ratio", "snr"} & set(idata.posterior.data_vars):
        draws = idata.posterior[name].values
        assert abs(draws.mean() - getattr(model, name)) < 4 * draws.std()
    assert np.abs(gb.posterior_proba(idata, draws=50) - gb.smooth_proba(X, model)).mean() < 0.01
    assert gb.predictive_check(idata, draws=50).p_values.min() > 0


def test_loo_pit_is_uniform_for_counts_with_inexact_lattice_step():
    counts, _ = gb.Model(1.5, 0.01, center=4.5, family="poisson").simulate(2000, seed=0)
    rates = counts / 10  # 3 / 10 differs from 3 * 0.1, but ArviZ detects ties by equality
    idata = sample_without_warning(rates, noise="poisson+white", log_likelihood=True, predictive=True, **SHORT_RUN)
    observed = idata.observed_data.X.values
    np.testing.assert_allclose(observed, rates[:, 0])
    assert np.isin(observed, idata.posterior_predictive.X.values).all()
    assert stats.kstest(np.ravel(az.loo_pit(idata)["X"]), "uniform").pvalue > 1e-3


def test_one_step_predictions_warn_about_loo_pit_for_several_channels():
    X, _ = gb.Model([1, 0], 0.02).simulate(200, seed=0)
    with pytest.warns(UserWarning, match="several channels") as records:
        sample_without_warning(X, standard=True, log_likelihood=True, predictive=True, **SHORT_RUN)
    assert any(record.filename.endswith("helpers.py") for record in records)  # it points to the caller


def test_compare_prefers_unequal_flip_probabilities_and_two_states():
    X, _ = gb.Model([0.6], (0.004, 0.03)).simulate(8000, seed=1)
    options_by_model = {"unequal": {}, "symmetric": {"standard": True}, "one state": {"two_states": False}}
    posteriors = {
        name: sample_without_warning(X, log_likelihood=True, **SHORT_RUN, **options)
        for name, options in options_by_model.items()
    }
    assert list(az.compare(posteriors).index) == ["unequal", "symmetric", "one state"]
    assert "balance" in repr(gb.predictive_check(posteriors["symmetric"])).splitlines()[0]
    assert "flip probabilities are unequal" in gb.diagnose(posteriors["symmetric"]).verdict


def compute_cumulative_js_distance(grid, first_weights, second_weights, draw_count):
    """Return the cumulative Jensen–Shannon distance (Nguyen and Vreeken 2015) between two distributions on `grid`.

    It is integrated over the range that `draw_count` draws from the first distribution are expected to span.
    """
    p = first_weights.cumsum()[:-1] / first_weights.sum()
    q = second_weights.cumsum()[:-1] / second_weights.sum()
    is_in_range = (p > 1 / draw_count) & (p < 1 - 1 / draw_count)
    widths = np.where(is_in_range, np.diff(grid), 0)
    p = p.clip(1e-300)
    q = q.clip(1e-300)
    integrand = p * np.log2(2 * p / (p + q)) + q * np.log2(2 * q / (p + q))
    return np.sqrt(widths @ integrand / (widths @ (p + q)))


def test_power_scaling_sensitivity_matches_grid_integration():
    n = 300
    X, _ = gb.Model(1, 0.02).simulate(n, seed=0)
    idata = sample_without_warning(X, standard=True, log_likelihood=True, draws=4000, tune=200, chains=2)
    draw_count = idata.posterior.delta.size

    theta_grid = np.linspace(0.6, 1.4, 81)
    delta_grid = np.geomspace(0.1 / n, 0.5, 400)
    log_likelihood = np.empty((len(theta_grid), len(delta_grid)))
    for i, j in np.ndindex(log_likelihood.shape):
        log_likelihood[i, j] = gb.log_likelihood(X, gb.Model(theta_grid[i], delta_grid[j]))
    theta_log_prior = stats.logistic.logpdf(2 * np.log(theta_grid), scale=1.5) - np.log(theta_grid)
    log_prior = theta_log_prior[:, None] - np.log(delta_grid)

    def compute_delta_marginal(log_density):
        cell_weights = np.exp(log_density - log_density.max()) * delta_grid  # the cell widths are proportional to δ
        return cell_weights.sum(axis=0)

    original = compute_delta_marginal(log_likelihood + log_prior)
    for component, log_component in [("likelihood", log_likelihood), ("prior", log_prior)]:
        distances = []
        for power in (0.99, 1.01):
            scaled = compute_delta_marginal(log_likelihood + log_prior + (power - 1) * log_component)
            cdf_distance = compute_cumulative_js_distance(delta_grid, original, scaled, draw_count)
            survival_distance = compute_cumulative_js_distance(
                -delta_grid[::-1], original[::-1], scaled[::-1], draw_count
            )
            distances.append(max(cdf_distance, survival_distance))
        expected_sensitivity = sum(distances) / (2 * np.log2(1.01))
        sensitivity = float(az.psense(idata, group=component, var_names=["delta"]).delta)
        assert sensitivity == pytest.approx(expected_sensitivity, rel=0.1, abs=0.01)
