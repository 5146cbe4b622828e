"""The estimates of a risk and a ratio, and the coverage of their intervals."""

import numpy as np
import pytest

import ghmm_bayes as gb
from ghmm_bayes.study.design.scenario import Cell, Scenario
from ghmm_bayes.study.evaluation.intervals import CellScale, Losses, compare_losses
from ghmm_bayes.study.evaluation.simulation import simulate_replicate
from ghmm_bayes.study.stopping_rule import compute_next_replicate_count
from ghmm_bayes.study.storage.schema import CAVEAT_FEW_DIFFERENCES, CAVEAT_FEW_ERRORS, LOSS_COLUMNS
from tests.study.helpers import get_method_summary, run_small_study, run_study


def select_replicates(losses, indices):
    return Losses(*(values[indices] for values in losses))


def get_losses(results, method_name):
    rows = results.replicates
    return Losses(*rows[rows.method == method_name][LOSS_COLUMNS].to_numpy().T)


def test_intervals_have_nominal_coverage():
    study_count = 2000
    replicates_per_study = 20
    pooled_results = run_small_study(d=1, replicates=study_count * replicates_per_study, methods=["online_window"])
    true_values = get_method_summary(pooled_results, "online_window").iloc[0]

    # Giving each group of replicates its own n makes it a cell. Without built-in methods, no exact risks are computed.
    rows = pooled_results.replicates
    regrouped_rows = rows.assign(n=rows.n + rows.replicate // replicates_per_study)
    methods = [{**method, "built_in": None} for method in pooled_results.design["methods"]]
    regrouped_results = gb.Results(regrouped_rows, {**pooled_results.design, "methods": methods})
    summary = get_method_summary(regrouped_results, "online_window")

    for name in ("risk", "difference"):
        is_covered = (summary[f"{name}_low"] < true_values[name]) & (true_values[name] < summary[f"{name}_high"])
        assert 0.93 <= is_covered.mean() <= 0.97
    assert summary.ratio.std() == pytest.approx(np.sqrt((summary.ratio_se**2).mean()), rel=0.08)


@pytest.mark.parametrize(
    ("method_name", "scale", "initial_count", "pool_size"),
    [
        pytest.param("offline_window", CellScale(n=2000, snr=12, delta=0.005), 100, 100_000, id="high snr"),
        pytest.param("offline_barrier", CellScale(n=1000, snr=1, delta=0.0003), 20, 30_000, id="few flips"),
    ],
)
def test_ratio_with_rare_errors_has_caveat_at_first_and_covers_after_stopping(
    method_name, scale, initial_count, pool_size
):
    # Studies are resampled from one large pool of replicates, whose ratio is taken as the truth.
    results = run_study(n=scale.n, snr=scale.snr, delta=scale.delta, methods=[method_name], replicates=pool_size)
    pool = get_losses(results, method_name)
    reference_pool = get_losses(results, get_method_summary(results, method_name).reference[0])
    true_ratio = pool.expected.sum() / reference_pool.expected.sum()
    rng = np.random.default_rng(0)

    def resample_pair(indices):
        return select_replicates(pool, indices), select_replicates(reference_pool, indices)

    def extend_until_stopped(indices):
        while True:
            next_count = compute_next_replicate_count(*resample_pair(indices), scale, precision=0.1)
            if next_count == len(indices):
                return indices
            indices = np.append(indices, rng.integers(pool_size, size=next_count - len(indices)))

    study_count = 500
    is_covered = []
    for _ in range(study_count):
        indices = rng.integers(pool_size, size=initial_count)
        initial = compare_losses(*resample_pair(indices), scale, flip_count=initial_count)
        assert np.isnan(initial.ratio.se)
        if initial.caveat == CAVEAT_FEW_ERRORS:
            assert np.isnan([initial.ratio.low, initial.ratio.high]).all()
        else:
            assert initial.caveat == CAVEAT_FEW_DIFFERENCES
            assert initial.ratio.low <= true_ratio <= initial.ratio.high

        indices = extend_until_stopped(indices)
        final_ratio = compare_losses(*resample_pair(indices), scale, flip_count=len(indices)).ratio
        assert final_ratio.se > 0
        is_covered.append(final_ratio.low <= true_ratio <= final_ratio.high)

    assert np.mean(is_covered) - 2 * np.std(is_covered) / np.sqrt(study_count) > 0.9


def test_ratio_with_few_differing_replicates_has_poisson_bound_that_covers():
    # The method equals its reference method, except for one more error run in 2% of the replicates.
    scale = CellScale(n=1000, snr=0.1, delta=0.01)
    replicate_count = 50
    reference_loss = 0.05
    true_ratio = 1 + 0.02 * scale.error_run_loss / reference_loss
    unavailable = np.full(replicate_count, np.nan)
    reference_losses = Losses(np.full(replicate_count, reference_loss), unavailable, unavailable)
    rng = np.random.default_rng(0)

    for _ in range(200):
        has_extra_run = rng.random(replicate_count) < 0.02
        losses = Losses(reference_loss + np.where(has_extra_run, scale.error_run_loss, 0), unavailable, unavailable)

        comparison = compare_losses(losses, reference_losses, scale, flip_count=500)

        assert comparison.caveat == CAVEAT_FEW_DIFFERENCES
        assert np.isnan(comparison.ratio.se)
        assert comparison.ratio.low <= true_ratio <= comparison.ratio.high < 1.1


def test_ratio_has_no_interval_if_one_replicate_has_all_reference_errors():
    reference_values = np.append(np.full(99, 1e-6), 0.1)
    method_values = reference_values + np.linspace(0.1, 0.2, 100)
    unavailable = np.full(100, np.nan)
    losses = Losses(method_values, method_values, unavailable)
    reference_losses = Losses(reference_values, reference_values, unavailable)

    comparison = compare_losses(losses, reference_losses, CellScale(n=500, snr=1, delta=2e-5), flip_count=1)

    assert comparison.caveat == CAVEAT_FEW_ERRORS
    assert comparison.ratio.value > 1
    assert np.isnan(comparison.ratio.high)


def test_risk_of_method_with_fewer_replicates_is_ratio_times_reference_risk():
    cells = [{"n": n} for n in range(1000, 1300)]  # nearly equal cells, which serve as repetitions of one study
    methods = ["bayes_offline", {"method": "offline_barrier", "replicates": 15}]

    results = run_study(cells=cells, snr=0.25, delta=0.02, methods=methods, replicates=60)

    summary = get_method_summary(results, "offline_barrier")
    reference_risks = get_method_summary(results, "bayes_offline").risk
    np.testing.assert_allclose(summary.risk, summary.ratio * reference_risks, equal_nan=False)
    mean_standard_error = np.sqrt((summary.risk_se**2).mean())
    assert summary.risk.std() == pytest.approx(mean_standard_error, rel=4.5 / np.sqrt(2 * len(summary)))


def test_risk_is_mean_expected_loss_for_reversed_and_selectively_failing_methods():
    @gb.method(online=True, oracle=True)
    def reversed_sign(X, model):
        return np.where(X @ model.theta >= 0, -1, 1)

    @gb.method(oracle=True)
    def fail_on_many_flips(X, model):
        labels = gb.viterbi(X, model)
        if np.count_nonzero(np.diff(labels)) >= 24:
            raise RuntimeError("too many flips")
        return labels

    results = run_study(n=500, snr=5, delta=0.05, methods=[reversed_sign, fail_on_many_flips, "sign"], replicates=200)

    summary = results.summary.set_index("method")
    mean_losses = results.replicates.groupby("method").expected_loss.mean()
    assert summary.failures["fail_on_many_flips"] > 0
    assert summary.risk["fail_on_many_flips"] == pytest.approx(mean_losses["fail_on_many_flips"])
    assert summary.risk["reversed_sign"] == pytest.approx(mean_losses["sign"])


def test_counted_loss_replaces_expected_loss_that_it_contradicts():
    cell = Cell(Scenario(n=500, d=1, snr=0.3, delta=0.03))
    replicate_count = 40

    def return_true_states(X):
        replicates = (simulate_replicate(cell, seed=0, replicate_index=index) for index in range(replicate_count))
        return next(replicate.eta for replicate in replicates if replicate.X[0, 0] == X[0, 0])

    results = run_study(n=500, snr=0.3, delta=0.03, methods=[return_true_states], replicates=replicate_count)

    row = get_method_summary(results, "return_true_states").iloc[0]
    assert row.disagrees
    assert row.score == "counted"
    assert row.ratio == 0
    assert "contradict" in repr(results)
