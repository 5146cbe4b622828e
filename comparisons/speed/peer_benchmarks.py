"""Time inference, fitting and posterior sampling against the peers in peers.py, on one core.

Usage: python comparisons/speed/run.py inference fit posterior

Each benchmark checks that the implementations agree, and times them in alternation on the same simulated data.
Compilation is excluded. `timing.summarize_speedups` defines the columns that the three tables share.

inference.csv
    The smoother, the Viterbi path and the log-likelihood under the true model, against hmmlearn and dynamax.
fit.csv
    ``fit(standard=True)`` against hmmlearn's EM. To show whether the speed costs accuracy, ``risk_difference`` is our
    risk minus hmmlearn's in a study of the same setting, and ``risk_difference_se`` is its paired standard error.
posterior.csv
    The time per 1000 effective draws, including tuning, against NumPyro and PyMC. The effective sample size is the
    smaller of those of snr and δ.
"""

from functools import partial

import arviz as az
import numpy as np
import peers
from timing import OURS, pin_to_one_core, simulate_dataset, summarize_speedups, time_call, time_interleaved

import ghmm_bayes as gb
from ghmm_bayes.study.design.builtin_methods import BUILTIN_METHODS

INFERENCE_CASES = [  # function name, n, d
    ("smooth_proba", 1_000_000, 1),
    ("smooth_proba", 1_000_000, 10),
    ("viterbi", 1_000_000, 1),
    ("log_likelihood", 1_000_000, 1),
    ("smooth_proba", 1000, 1),
]

FIT_CASES = [  # n, d, snr, delta, number of replicates for the risk difference
    (20_000, 1, 0.5, 0.01, 100),
    (20_000, 5, 0.05, 0.001, 100),
    (20_000, 5, 4, 0.01, 100),
    (1_000_000, 1, 0.5, 0.01, 12),
    (1_000_000, 5, 4, 0.01, 12),
]
MAX_LABEL_DISAGREEMENT = 0.01  # fraction of the labels in which the two fits may differ

POSTERIOR_DATA_SHAPE = (10_000, 2)
POSTERIOR_ROUND_COUNT = 5
MAX_MEAN_DISAGREEMENT = 5  # between two samplers' posterior means, in Monte Carlo standard errors of the difference


@pin_to_one_core()
def measure_inference():
    """Return the rows of inference.csv."""
    table_rows = []
    for function_name, n, d in INFERENCE_CASES:
        model, X, _ = simulate_dataset(n, d)
        functions = {
            OURS: partial(getattr(gb, function_name), X, model),
            "hmmlearn": peers.build_hmmlearn_call(function_name, X, model),
            "dynamax": peers.build_dynamax_call(function_name, X, model),
        }
        for function in functions.values():
            np.testing.assert_allclose(function(), functions[OURS](), rtol=1e-9, atol=1e-9)
        round_seconds = time_interleaved(functions, round_count=15, min_calls_per_round=3)
        table_rows += summarize_speedups(f"{function_name}, n = {n:,}, d = {d}", round_seconds)
    return table_rows


@pin_to_one_core()
def measure_fit():
    """Return the rows of fit.csv."""
    table_rows = []
    for n, d, snr, delta, replicate_count in FIT_CASES:
        X = simulate_dataset(n, d, snr, delta).X
        fit_with_package = partial(gb.fit, X, standard=True)
        fit_with_hmmlearn = partial(BUILTIN_METHODS["hmmlearn_em"], X)

        our_labels = fit_with_package().labels
        hmmlearn_labels = np.where(fit_with_hmmlearn()["proba"] >= 0.5, 1, -1)
        assert gb.hamming_loss(our_labels, hmmlearn_labels) < MAX_LABEL_DISAGREEMENT

        round_seconds = time_interleaved({OURS: fit_with_package, "hmmlearn EM": fit_with_hmmlearn}, round_count=5)
        (table_row,) = summarize_speedups(f"fit, n = {n:,}, d = {d}, snr = {snr}, δ = {delta}", round_seconds)

        methods = ["fit", "hmmlearn_em"]
        results = gb.compare(
            n=n, d=d, snr=snr, delta=delta, replicates=replicate_count, methods=methods, jobs=1, progress=False
        )
        comparison = results.difference("fit", "hmmlearn_em").iloc[0]
        table_row["risk_difference"] = comparison.difference
        table_row["risk_difference_se"] = comparison.difference_se
        table_rows.append(table_row)
    return table_rows


@pin_to_one_core()
def measure_posterior_sampling():
    """Return the rows of posterior.csv."""
    n, d = POSTERIOR_DATA_SHAPE
    X = simulate_dataset(n, d).X
    samplers = {
        OURS: partial(_sample_with_package, X),
        "NumPyro": peers.build_numpyro_sampler(X),
        "PyMC scan through JAX": peers.build_pymc_scan_sampler(X),
    }
    _time_samplers(samplers, seed=0)  # the warm-up round includes compilation, so its times are discarded
    rounds = [_time_samplers(samplers, seed) for seed in range(1, POSTERIOR_ROUND_COUNT + 1)]
    round_seconds = {name: [seconds[name] for seconds in rounds] for name in samplers}
    return summarize_speedups(f"1000 effective draws, n = {n:,}, d = {d}", round_seconds)


def _sample_with_package(X, seed):
    idata = gb.sample_posterior(
        X, standard=True, tune=peers.TUNING_STEP_COUNT, draws=peers.DRAW_COUNT, cores=1, seed=seed
    )
    return idata.posterior.theta.values, idata.posterior.delta.values


def _time_samplers(samplers, seed):
    """Run each sampler once, check that it agrees with ours, and return its seconds per 1000 effective draws."""
    draws_by_sampler = {}
    seconds_by_sampler = {}
    for name, sample in samplers.items():
        seconds, (theta_draws, delta_draws) = time_call(sample, seed)
        snr_draws = (theta_draws**2).sum(axis=-1)
        effective_sample_size = min(az.ess(snr_draws), az.ess(delta_draws))
        seconds_by_sampler[name] = 1000 * seconds / effective_sample_size
        draws_by_sampler[name] = (snr_draws, delta_draws)

    our_snr_draws, our_delta_draws = draws_by_sampler[OURS]
    for snr_draws, delta_draws in draws_by_sampler.values():
        _assert_means_agree(snr_draws, our_snr_draws)
        _assert_means_agree(delta_draws, our_delta_draws)
    return seconds_by_sampler


def _assert_means_agree(draws, other_draws):
    difference = draws.mean() - other_draws.mean()
    difference_se = np.hypot(np.squeeze(az.mcse(draws)), np.squeeze(az.mcse(other_draws)))
    assert abs(difference) <= MAX_MEAN_DISAGREEMENT * difference_se
