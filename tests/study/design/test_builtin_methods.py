import matplotlib.pyplot as plt
import numpy as np
import pytest

from ghmm_bayes.study.design.builtin_methods import BUILTIN_METHODS
from tests.study.helpers import get_method_values, run_small_study, run_study


@pytest.fixture(scope="module")
def results():
    """Return a study of every built-in method, with the slowest on two replicates."""
    methods = [*BUILTIN_METHODS.keys() - {"pymc"}, {"method": "pymc", "replicates": 2}]
    return run_small_study(n=5000, delta=0.01, replicates=10, methods=methods)


@pytest.fixture(scope="module")
def summary(results):
    return results.summary.set_index("method")


def test_builtin_methods_all_succeed(summary):
    assert set(summary.index) == set(BUILTIN_METHODS)
    assert not summary.failures.any()


def test_builtin_methods_have_expected_ratios(summary):
    assert summary.ratio["hmmlearn"] == 1
    assert (summary.ratio[["fit", "hmmlearn_em", "pymc", "offline_barrier"]] < 1.2).all()
    assert (summary.ratio[["sign", "kmeans"]] > 4).all()


def test_builtin_methods_match_their_exact_risks(summary):
    rows = summary.loc[["bayes_online", "bayes_offline", "sign", "centered_window"]]

    assert (abs(rows.risk - rows.exact_risk) < 4.5 * rows.risk_se).all()


def test_adaptive_window_reports_error_of_norm_estimate(summary):
    assert summary.norm_error["adaptive_online_window"] < 0.5


def test_pymc_reports_convergence(results):
    assert (get_method_values(results, "pymc", "r_hat") < 1.02).all()


def test_method_with_replicate_limit_is_paired_with_first_replicates(results, summary):
    losses = get_method_values(results, "pymc", "expected_loss")
    reference_losses = get_method_values(results, "bayes_offline", "expected_loss")

    assert summary.replicates["pymc"] == 2
    assert summary.ratio["pymc"] == pytest.approx(losses.sum() / reference_losses[:2].sum())


def test_plot_of_all_builtin_methods_limits_series_per_subplot(results):
    axes = results.plot()
    plt.close(axes[0].figure)

    assert max(len(ax.containers) for ax in axes) <= 7


def test_offline_window_gate_is_not_moved_by_rounding_in_direction_of_theta():
    # At exactly this snr, the gate replaces the window by the sign rule.
    results = run_small_study(d=3, snr=np.log(1 / 0.05), replicates=40, methods=["offline_window", "sign"])

    np.testing.assert_array_equal(get_method_values(results, "offline_window"), get_method_values(results, "sign"))


@pytest.mark.parametrize(
    ("expected_flips", "snr_over_delta", "online_ratio", "offline_ratio"),
    [
        pytest.param(1, 0.5, 0.59, 0.81, id="1 flip, snr/delta 0.5"),
        pytest.param(1, 2, 0.66, 0.92, id="1 flip, snr/delta 2"),
        pytest.param(1, 10, 0.77, 1, id="1 flip, snr/delta 10"),
        pytest.param(1, 50, 0.84, 0.99, id="1 flip, snr/delta 50"),
        pytest.param(3, 0.5, 0.84, 0.96, id="3 flips, snr/delta 0.5"),
        pytest.param(10, 2, 0.99, 1, id="10 flips, snr/delta 2"),
    ],
)
def test_clusterers_reach_ratios_of_independent_implementation(
    expected_flips, snr_over_delta, online_ratio, offline_ratio, assert_ratio_at_most
):
    n = 200
    methods = ["clusterer_online", "clusterer_offline", "bayes_online", "bayes_offline"]

    results = run_study(
        n=n, delta=expected_flips / n, snr=snr_over_delta * expected_flips / n, methods=methods, replicates=2000
    )

    losses = results.replicates.pivot(index="replicate", columns="method", values="expected_loss")
    assert_ratio_at_most(losses.clusterer_online, losses.bayes_online, online_ratio + 0.04)
    assert_ratio_at_most(losses.clusterer_offline, losses.bayes_offline, offline_ratio + 0.04)


def test_assert_ratio_at_most_is_not_satisfied_by_noisy_losses(assert_ratio_at_most):
    with pytest.raises(AssertionError):
        assert_ratio_at_most([0] * 9 + [47], np.ones(10), 1.05)
