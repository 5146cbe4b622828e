"""Measure the coverage of `gb.sample_posterior`'s 90% intervals at fixed true parameters, and the risk of its labels.

Usage: python comparisons/accuracy/posterior_coverage.py STUDY [--jobs JOBS]

Each study writes posterior_STUDY.csv in this directory. Every setting is drawn at random and gets one data set.

standard
    The standard model, by quartile of d/n, with the sampler settings of the `pymc` method.
weak
    The same below the signal limit of `compute_signal_limit`, with n up to 1500.
priors
    Several priors on snr, on the same data sets, on both sides of that limit.
general
    The call with no arguments but `lengths`, for each kind of noise in `GENERAL_SIMULATORS`, with shorter chains. Each
    kind has a second row for the data sets on which `gb.fit` is trusted.
specified
    The three kinds of autoregressive noise of `general`, with the true kind passed as `noise`.
divergences
    Settings of `standard` with n up to 1000, and of the `DIVERGENCE_KINDS` of `general`, with the default
    sampler settings.

``risk_ratio`` is the mean Hamming loss of `gb.compute_posterior_labels` over that of `gb.fit`, up to the sign of the
labels. The bounds ``_low`` and ``_high`` are one-sided, at 95%.
"""

import argparse
import math
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import ghmm_bayes as gb

OUTPUT_DIRECTORY = Path(__file__).parent
LEVEL = 0.9
CONFIDENCE = 0.95
METHOD_OPTIONS = {"draws": 500, "tune": 100, "chains": 2}  # those of the `pymc` method
GENERAL_OPTIONS = {"draws": 400, "tune": 200, "chains": 1}
LABEL_DRAW_COUNT = 200
MIN_N = 500
MAX_DELTA = 0.1
MIN_EXPECTED_FLIPS = 10


def draw_log_uniform(rng, lower, upper):
    return math.exp(rng.uniform(math.log(lower), math.log(upper)))


def draw_length(rng, max_n):
    """Draw n so that 1/n is uniform. A run costs up to n², and this keeps the longest from using all of the time."""
    return round(1 / rng.uniform(1 / max_n, 1 / MIN_N))


def compute_signal_limit(n, d, delta):
    """Return the larger of 10δ and four times the detection threshold √(2δd/n)."""
    return max(10 * delta, 4 * math.sqrt(2 * delta * d / n))


def simulate_standard_data(rng, snr_factors, max_n=10_000):
    """Return (model, X, None). d, δ and snr over the signal limit are log-uniform, the last within `snr_factors`."""
    n = draw_length(rng, max_n)
    d = int(draw_log_uniform(rng, 1, n / 5 + 1))
    delta = draw_log_uniform(rng, MIN_EXPECTED_FLIPS / n, MAX_DELTA)
    snr = compute_signal_limit(n, d, delta) * draw_log_uniform(rng, *snr_factors)
    model = (
        gb.Model(math.sqrt(snr) * stats.uniform_direction.rvs(d, random_state=rng), delta)
        if d > 1
        else gb.Model(math.sqrt(snr), delta)
    )
    return model, model.simulate(n, rng)[0], None


def simulate_noise(rng, draw_noise_parameters, d=1, max_n=5000):
    """Return (model, X, None) for a general model with δ up to 0.03, and snr from the signal limit to 20."""
    n = draw_length(rng, max_n)
    delta = draw_log_uniform(rng, MIN_EXPECTED_FLIPS / n, 0.03)
    snr = draw_log_uniform(rng, compute_signal_limit(n, d, delta), 20)
    noise_parameters = draw_noise_parameters(rng)
    theta = np.abs(rng.normal(size=d))
    theta *= math.sqrt(snr / gb.Model(theta, delta, cov=noise_parameters.get("cov")).snr)
    model = gb.Model(theta, delta, center=rng.normal(), **noise_parameters)
    return model, model.simulate(n, rng)[0], None


def simulate_correlated_channels(rng, min_d, max_d):
    d = int(draw_log_uniform(rng, min_d, max_d + 1))
    loadings = rng.normal(size=(d, 2)) * draw_log_uniform(rng, 0.2, 2)  # of two common factors
    return simulate_noise(rng, lambda rng: {"cov": np.eye(d) + loadings @ loadings.T}, d, max_n=1500)


def simulate_common_start(rng):
    """Return (model, X, lengths) for 20 to 100 short traces that all start in +1."""
    lengths = [int(rng.integers(20, 61))] * int(rng.integers(20, 101))
    delta = (draw_log_uniform(rng, 0.01, 0.05), draw_log_uniform(rng, 0.02, 0.05))
    model = gb.Model(math.sqrt(draw_log_uniform(rng, 1, 10)), delta, start=1)
    return model, model.simulate(sum(lengths), rng, lengths=lengths)[0], lengths


def simulate_many_channels(rng):
    return simulate_standard_data(rng, (1, 10), max_n=2000)


GENERAL_SIMULATORS = {
    "white, d up to n/5": simulate_many_channels,
    "correlated, d from 2 to 32": partial(simulate_correlated_channels, min_d=2, max_d=32),
    "correlated, d from 33 to 80": partial(simulate_correlated_channels, min_d=33, max_d=80),
    "filtered": partial(simulate_noise, draw_noise_parameters=lambda rng: {"ar": [rng.uniform(0.3, 0.9)]}),
    "sharp": partial(
        simulate_noise, draw_noise_parameters=lambda rng: {"ar": [rng.uniform(0.3, 0.9)], "jumps": "sharp"}
    ),
    "drift": partial(simulate_noise, draw_noise_parameters=lambda rng: {"drift": [0, rng.uniform(0.5, 0.95)]}),
    "common start": simulate_common_start,
}


DIVERGENCE_KINDS = ["correlated, d from 2 to 32", "filtered", "sharp", "drift", "common start"]


@cache  # calls share a compiled graph only if they pass the same objects
def build_snr_priors():
    return {
        "default": None,
        "HalfCauchy(1)": {"snr": pm.HalfCauchy.dist(1)},
        "LogNormal(0, 1)": {"snr": pm.LogNormal.dist(0, 1)},
        "LogNormal(0, 6)": {"snr": pm.LogNormal.dist(0, 6)},
    }


def compute_expected_loss(labels, oracle_proba):
    """Return the expected fraction of wrong `labels` given the data and the true model, for their better sign."""
    error = np.where(labels > 0, 1 - oracle_proba, oracle_proba).mean()
    return min(error, 1 - error)


def evaluate_posterior(dataset, rng, *, standard, priors=None, noise=None, **sampler_options):
    """Sample the posterior for `dataset`, a triple (model, X, lengths), and return its outcomes as a dict."""
    model, X, lengths = dataset
    with warnings.catch_warnings(action="ignore", category=gb.PosteriorWarning):
        idata = gb.sample_posterior(
            X, standard=standard, noise=noise, lengths=lengths, priors=priors, cores=1, seed=rng, **sampler_options
        )
    posterior = idata.posterior
    fit = gb.fit(X, standard=standard, noise=noise, lengths=lengths)
    oracle_proba = gb.smooth_proba(X, model, lengths=lengths)
    labels = gb.compute_posterior_labels(idata, draws=LABEL_DRAW_COUNT, seed=rng)

    def is_covered(draws, true_value):
        lower, upper = np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        return bool(lower <= true_value <= upper)

    delta_draws = posterior.delta.values if standard else posterior.delta.sel(direction="down").values
    return {
        "aspect_ratio": model.d / len(X),
        "snr_coverage": is_covered(posterior.snr.values, model.snr),
        "delta_coverage": is_covered(delta_draws, model.down),
        "loss": compute_expected_loss(labels, oracle_proba),
        "fit_loss": compute_expected_loss(fit.labels, oracle_proba),
        "diverged": posterior.attrs["divergences"] > 0,
        "trusted": fit.trusted,
    }


def run_standard_setting(rng, snr_factors, max_n=10_000):
    return [evaluate_posterior(simulate_standard_data(rng, snr_factors, max_n), rng, standard=True, **METHOD_OPTIONS)]


def run_prior_setting(rng):
    is_weak = rng.random() < 0.5
    dataset = simulate_standard_data(rng, (0.3, 1) if is_weak else (1, 3), max_n=1500)
    signal = "0.3 to 1 times the limit" if is_weak else "1 to 3 times the limit"
    return [
        {"group": f"{signal}, {name}"}
        | evaluate_posterior(dataset, rng, standard=True, priors=priors, **METHOD_OPTIONS)
        for name, priors in build_snr_priors().items()
    ]


def run_general_setting(rng):
    return [
        {"group": name} | evaluate_posterior(simulate(rng), rng, standard=False, **GENERAL_OPTIONS)
        for name, simulate in GENERAL_SIMULATORS.items()
    ]


def run_specified_setting(rng):
    outcomes = []
    for name in ("filtered", "sharp", "drift"):
        dataset = GENERAL_SIMULATORS[name](rng)
        outcome = evaluate_posterior(dataset, rng, standard=False, noise=f"gaussian+{name}", **GENERAL_OPTIONS)
        outcomes.append({"group": name} | outcome)
    return outcomes


def run_divergence_setting(rng):
    outcomes = [
        {"group": "standard"} | evaluate_posterior(simulate_standard_data(rng, (1, 10), 1000), rng, standard=True)
    ]
    simulate = GENERAL_SIMULATORS[rng.choice(DIVERGENCE_KINDS)]
    return [*outcomes, {"group": "general"} | evaluate_posterior(simulate(rng), rng, standard=False)]


# The function that runs one setting, and the number of settings.
STUDIES = {
    "standard": (partial(run_standard_setting, snr_factors=(1, 10)), 560),
    "weak": (partial(run_standard_setting, snr_factors=(0.25, 1), max_n=1500), 200),
    "priors": (run_prior_setting, 200),
    "general": (run_general_setting, 150),
    "divergences": (run_divergence_setting, 100),
    "specified": (run_specified_setting, 100),
}


def summarize_outcomes(outcomes):
    """Return the coverages, the risk ratio and the fraction of runs that diverged, with their confidence bounds."""
    count = len(outcomes)
    summary = {"settings": count, "max_aspect_ratio": outcomes.aspect_ratio.max()}
    for name, alternative in [("snr_coverage", "greater"), ("delta_coverage", "greater"), ("diverged", "less")]:
        test = stats.binomtest(int(outcomes[name].sum()), count, alternative=alternative)
        interval = test.proportion_ci(CONFIDENCE)
        summary[name] = test.statistic
        if alternative == "greater":
            summary[f"{name}_low"] = interval.low
        else:
            summary[f"{name}_high"] = interval.high
    ratio = outcomes.loss.mean() / outcomes.fit_loss.mean()
    standard_error = (outcomes.loss - ratio * outcomes.fit_loss).sem() / outcomes.fit_loss.mean()  # the delta method
    summary["risk_ratio"] = ratio
    summary["risk_ratio_se"] = standard_error
    summary["risk_ratio_high"] = ratio + stats.t.ppf(CONFIDENCE, count - 1) * standard_error
    return pd.Series(summary)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    run_setting, setting_count = STUDIES[arguments.study]
    generators = np.random.default_rng(list(STUDIES).index(arguments.study)).spawn(setting_count)
    with ProcessPoolExecutor(arguments.jobs) as executor:
        outcomes = pd.DataFrame([outcome for batch in executor.map(run_setting, generators) for outcome in batch])
    if "group" not in outcomes:
        outcomes["group"] = "quartile " + (pd.qcut(outcomes.aspect_ratio, 4, labels=False) + 1).astype(str)
    if arguments.study == "general":
        trusted_outcomes = outcomes[outcomes.trusted]
        outcomes = pd.concat([outcomes, trusted_outcomes.assign(group=trusted_outcomes.group + ", trusted")])
    table = outcomes.groupby("group").apply(summarize_outcomes)
    table.to_csv(OUTPUT_DIRECTORY / f"posterior_{arguments.study}.csv", float_format="%.4g")
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
