import math

import numpy as np
import pandas as pd
import pytest

import ghmm_bayes as gb
from ghmm_bayes.rules.simple import sign

RULE_NAMES = ["online_window", "offline_window", "centered_window", "online_barrier", "offline_barrier"]


def label_sum(values):
    """Return the sign of the exact sum, and +1 for a sum of 0."""
    return 1 if math.fsum(values) >= 0 else -1


def apply_online_definition(projections, k):
    labels = []
    for i in range(len(projections)):
        window_start = i if i < k else i - k + 1
        labels.append(label_sum(projections[window_start : i + 1]))
    return labels


def apply_offline_definition(projections, k, is_gate_open):
    labels = []
    for i in range(len(projections)):
        left_label = label_sum(projections[i - k : i])
        right_label = label_sum(projections[i + 1 : i + k + 1])
        is_interior = k <= i < len(projections) - k
        uses_windows = is_gate_open and is_interior and left_label == right_label
        labels.append(left_label if uses_windows else label_sum([projections[i]]))
    return labels


def apply_centered_definition(projections, k):
    return [label_sum(projections[max(i - k // 2, 0) : i + k // 2 + 1]) for i in range(len(projections))]


def compute_clipped_sums(log_ratios, barrier):
    scores = [0]
    for log_ratio in log_ratios:
        scores.append(log_ratio + np.clip(scores[-1], -barrier, barrier))
    return np.array(scores[1:])


@pytest.mark.parametrize("k", [1, 2, 3, 10, 49, 50, 100, 101, 10**15])
def test_window_rules_match_definitions_despite_huge_outlier(k):
    model = gb.Model([0.3, -0.4], 0.05)
    X, _ = model.simulate(101, seed=k)
    X[20] = 1e30
    projections = X @ model.theta
    assert gb.online_window(X, model, k=k).tolist() == apply_online_definition(projections, k)
    assert gb.offline_window(X, model, k=k).tolist() == apply_offline_definition(projections, k, is_gate_open=True)
    assert gb.centered_window(X, model, k=k).tolist() == apply_centered_definition(projections, k)


@pytest.mark.parametrize(("snr", "is_gate_open"), [(4.6, True), (4.61, False)], ids=["below_gate", "above_gate"])
def test_offline_window_gate_closes_at_log_inverse_delta(snr, is_gate_open):
    model = gb.Model(snr**0.5, 0.01)  # log(1/δ) = 4.605, and the default width is 3
    X = np.random.default_rng(0).normal(size=300)
    assert gb.offline_window(X, model).tolist() == apply_offline_definition(X, 3, is_gate_open)
    assert gb.offline_window(X, model, gate=False).tolist() == apply_offline_definition(X, 3, is_gate_open=True)


def test_barrier_rules_match_definitions():
    model = gb.Model(0.4, 0.02)
    X, _ = model.simulate(2000, seed=0)
    log_ratios = 0.8 * X[:, 0]
    barrier = np.log(1 + 0.96 / 0.02 * 0.32 / 1.32)
    forward_scores = compute_clipped_sums(log_ratios, barrier)
    backward_scores = compute_clipped_sums(log_ratios[::-1], barrier)[::-1]
    offline_scores = forward_scores + np.append(backward_scores[1:].clip(-barrier, barrier), 0)
    np.testing.assert_array_equal(gb.online_barrier(X, model), np.sign(forward_scores))
    np.testing.assert_array_equal(gb.offline_barrier(X, model), np.sign(offline_scores))


@pytest.mark.parametrize("delta", [0.8, (0.02, 0.0200001)], ids=["above_one_half", "unequal"])
def test_online_barrier_uses_general_barrier_for_other_chains(delta):
    model = gb.Model(0.4, delta)
    X, _ = model.simulate(2000, seed=0)
    scores = compute_clipped_sums(0.8 * X[:, 0], np.log(1 + 0.32 / model.up))
    np.testing.assert_array_equal(gb.online_barrier(X, model), np.sign(scores))


@pytest.mark.parametrize("rule_name", RULE_NAMES)
def test_rule_treats_traces_independently(rule_name):
    rule = getattr(gb, rule_name)
    model = gb.Model(0.5, 0.02, ar=[0.2])
    lengths = [1, 70, 2, 2500, 5]
    X, _ = model.simulate(sum(lengths), seed=0)
    expected = [rule(trace, model) for trace in np.split(X, np.cumsum(lengths)[:-1])]
    np.testing.assert_array_equal(rule(X, model, lengths=lengths), np.concatenate(expected))


@pytest.mark.parametrize("rule_name", ["online_window", "online_barrier"])
@pytest.mark.parametrize("length", [1, 20, 21, 22, 1999])
def test_online_rule_is_causal(rule_name, length):
    rule = getattr(gb, rule_name)
    model = gb.Model([0.3, 0.4], 0.01)
    X, _ = model.simulate(5000, seed=0)
    np.testing.assert_array_equal(rule(X[:length], model), rule(X, model)[:length])


# The keys are columns of reference_risks.csv.
TABULATED_RULES = {
    "sign": sign,
    "online_window": gb.online_window,
    "offline_window": gb.offline_window,
    "offline_window_ungated": lambda X, model: gb.offline_window(X, model, gate=False),
    "bayes_online": lambda X, model: np.sign(gb.filter_proba(X, model) - 0.5),
    "bayes_offline": lambda X, model: np.sign(gb.smooth_proba(X, model) - 0.5),
}


def simulate_error_rates(snr, delta, n, replicate_count, margin):
    """Return each rule's error rate per replicate, on n observations that lie at least `margin` from either end."""
    model = gb.Model(snr**0.5, delta)
    rng = np.random.default_rng([round(snr * 1e4), round(1 / delta)])
    error_rates = []
    for _ in range(replicate_count):
        X, eta = model.simulate(n + 2 * margin, rng)
        errors = {name: rule(X, model) != eta for name, rule in TABULATED_RULES.items()}
        error_rates.append({name: is_error[margin:-margin].mean() for name, is_error in errors.items()})
    return pd.DataFrame(error_rates)


def test_simulated_error_rates_match_reference_table(reference_risks):
    n = 50_000
    replicate_count = 40
    z_scores = []
    for cell in reference_risks.query("delta >= 1e-3").itertuples():
        error_rates = simulate_error_rates(cell.snr, cell.delta, n, replicate_count, margin=2000)
        for name in TABULATED_RULES:
            expected_risk = getattr(cell, name)
            if expected_risk * n * replicate_count >= 1000:  # enough errors for a normal approximation
                z_scores.append((error_rates[name].mean() - expected_risk) / error_rates[name].sem())
    assert len(z_scores) > 130
    assert np.abs(z_scores).max() < 4.8  # Student's t with 39 degrees of freedom, Bonferroni-corrected, at 0.5%


def test_offline_barrier_stays_near_bayes_risk_with_unequal_flips(assert_ratio_at_most):
    results = gb.compare(n=20_000, snr=0.5, delta=0.005, flip_ratio=10, methods=["offline_barrier"], progress=False)
    losses = results.replicates.pivot(index="replicate", columns="method", values="expected_loss")
    assert_ratio_at_most(losses.offline_barrier, losses.bayes_offline, 1.15)
