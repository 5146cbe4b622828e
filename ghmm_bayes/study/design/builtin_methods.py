"""The built-in methods of a study.

Each private function adapts part of the package, or another library, to the interface that `method` describes. Its
keyword parameters are the method's options. Slow imports are deferred until a method runs.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

import ghmm_bayes as gb
from ghmm_bayes.inference.api import filter_proba, smooth_proba, viterbi
from ghmm_bayes.model import Model
from ghmm_bayes.rules import clustering, simple
from ghmm_bayes.study.design.methods import CLUSTERER_REFERENCES, Method, has_rng_parameter
from ghmm_bayes.utils.validation import FloatArray, IntArray

type MethodOutput = dict[str, Any]

# The minimum of each integer option. All other options of the built-in methods are booleans.
MIN_INTEGER_OPTIONS = {"k": 1, "lag": 0, "ar_order": 0, "draws": 4, "tune": 1, "chains": 1}

# The replicate limits of the slow methods in a study that does not list its methods.
_DEFAULT_REPLICATE_LIMITS = {
    "adaptive_online_window": 10,
    "adaptive_offline_window": 20,
    "fit_online": 20,
    "hmmlearn_em": 60,
    "kmeans": 20,
    "pymc": 12,
}
_POSTERIOR_DRAW_COUNT = 200


def _run_filter(X: FloatArray, model: Model, lengths: IntArray | None = None) -> MethodOutput:
    return {"proba": filter_proba(X, model, lengths=lengths)}


def _run_smoother(X: FloatArray, model: Model, lag: int | None = None, lengths: IntArray | None = None) -> MethodOutput:
    return {"proba": smooth_proba(X, model, lag=lag, lengths=lengths)}


def _run_offline_clusterer(X: FloatArray, model: Model, lengths: IntArray | None = None) -> IntArray:
    return clustering.clusterer_offline(X, model, lengths=lengths)


def _run_ungated_window(X: FloatArray, model: Model, k: int | None = None, lengths: IntArray | None = None) -> IntArray:
    return simple.offline_window(X, model, k, gate=False, lengths=lengths)


def _run_hmmlearn_smoother(X: FloatArray, model: Model, lengths: IntArray | None = None) -> MethodOutput:
    from ghmm_bayes.estimation.hmmlearn_adapter import smooth_with_hmmlearn

    return {"proba": smooth_with_hmmlearn(X, model, lengths)}


def _run_adaptive_window(X: FloatArray, *, online: bool) -> MethodOutput:
    from ghmm_bayes.estimation.spectral import adaptive_online_window, estimate_plug_in_model

    model, theta, norm = estimate_plug_in_model(X)
    labels = adaptive_online_window(X) if online else simple.offline_window(X, model)
    return {"labels": labels, "theta": theta, "norm": norm, **_describe_fit(model, has_two_states=model.snr > 0)}


def _run_adaptive_online_window(X: FloatArray) -> MethodOutput:
    return _run_adaptive_window(X, online=True)


def _run_adaptive_offline_window(X: FloatArray) -> MethodOutput:
    return _run_adaptive_window(X, online=False)


def _run_fit(X: FloatArray, standard: bool = True, ar_order: int | None = None) -> MethodOutput:
    fit = gb.fit(X, standard=standard, ar_order=ar_order)
    return {
        "labels": fit.labels,
        "proba": fit.proba,
        "theta": _compute_theta(fit.model.levels),
        **_describe_fit(fit.model, has_two_states=fit.two_states, has_converged=fit.converged),
    }


def _run_online_fit(X: FloatArray) -> MethodOutput:
    stream = gb.Stream(standard=True)
    labels = stream.update(X)
    return {"labels": labels, "theta": stream.model.theta, "delta": stream.model.flip_rate}


def _run_hmmlearn_em(X: FloatArray) -> MethodOutput:
    from ghmm_bayes.estimation.block_spectrum import estimate_initial_theta
    from ghmm_bayes.estimation.hmmlearn_adapter import run_hmmlearn_em

    proba, model, has_converged = run_hmmlearn_em(X, estimate_initial_theta(X))
    return {
        "proba": proba,
        "theta": model.theta,
        **_describe_fit(model, has_two_states=model.snr > 0, has_converged=has_converged),
    }


def _run_pymc(
    X: FloatArray, rng: np.random.Generator, draws: int = 500, tune: int = 100, chains: int = 2
) -> MethodOutput:
    from ghmm_bayes.bayes.sampling import PosteriorWarning

    with warnings.catch_warnings(action="ignore", category=PosteriorWarning):  # the result row records the diagnosis
        idata = gb.sample_posterior(X, standard=True, draws=draws, tune=tune, chains=chains, cores=1, seed=rng)
    posterior = idata.posterior
    return {
        "labels": gb.compute_posterior_labels(idata, draws=_POSTERIOR_DRAW_COUNT, seed=rng),
        "proba": gb.posterior_proba(idata, draws=_POSTERIOR_DRAW_COUNT),
        "theta": posterior.theta.values.mean(axis=(0, 1)),
        "delta": np.median(posterior.delta.values),
        "flagged": not posterior.attrs["ok"],
        "diagnostics": posterior.attrs["verdict"],
        "r_hat": posterior.attrs["r_hat"],
        "ess_bulk": posterior.attrs["ess_bulk"],
        "divergences": posterior.attrs["divergences"],
    }


def _run_kmeans(X: FloatArray, rng: np.random.Generator) -> MethodOutput:
    from sklearn.cluster import KMeans

    kmeans = KMeans(2, n_init=3, random_state=int(rng.integers(2**31))).fit(X)
    return {"labels": 2 * kmeans.labels_.astype(np.int64) - 1, "theta": _compute_theta(kmeans.cluster_centers_)}


def _compute_theta(state_means: FloatArray) -> FloatArray:
    """Return half the difference between the two rows of the (2, d) array `state_means`."""
    return (state_means[1] - state_means[0]) / 2


def _describe_fit(model: Model, *, has_two_states: bool, has_converged: bool = True) -> MethodOutput:
    """Return the estimate of δ, if it is identified, and a flag if the fit is unreliable."""
    if not has_two_states:
        return {"flagged": True, "diagnostics": "No evidence of two states."}
    if not has_converged:
        return {"delta": model.flip_rate, "flagged": True, "diagnostics": "EM did not converge."}
    return {"delta": model.flip_rate}


def _declare_oracle(name: str, function: Callable[..., Any], *, online: bool = False) -> Method:
    return Method(function, name, online, oracle=True, builtin_name=name, supports_batching=True)


def _declare_estimator(
    name: str, function: Callable[..., Any], *, online: bool = False, is_slow_to_load: bool = False
) -> Method:
    takes_rng = has_rng_parameter(function)
    return Method(function, name, online, builtin_name=name, takes_rng=takes_rng, is_slow_to_load=is_slow_to_load)


BUILTIN_METHODS = {
    method.name: method
    for method in [
        _declare_oracle("bayes_online", _run_filter, online=True),
        _declare_oracle("clusterer_online", clustering.clusterer_online, online=True),
        _declare_oracle("sign", simple.sign, online=True),
        _declare_oracle("online_window", simple.online_window, online=True),
        _declare_oracle("online_barrier", simple.online_barrier, online=True),
        _declare_estimator("adaptive_online_window", _run_adaptive_online_window, online=True),
        _declare_estimator("fit_online", _run_online_fit, online=True),
        _declare_oracle("bayes_offline", _run_smoother),
        _declare_oracle("clusterer_offline", _run_offline_clusterer),
        _declare_oracle("hmmlearn", _run_hmmlearn_smoother),
        _declare_oracle("viterbi", viterbi),
        _declare_oracle("offline_window", simple.offline_window),
        _declare_oracle("offline_window_ungated", _run_ungated_window),
        _declare_oracle("centered_window", simple.centered_window),
        _declare_oracle("offline_barrier", simple.offline_barrier),
        _declare_estimator("adaptive_offline_window", _run_adaptive_offline_window),
        _declare_estimator("fit", _run_fit),
        _declare_estimator("hmmlearn_em", _run_hmmlearn_em),
        _declare_estimator("pymc", _run_pymc, is_slow_to_load=True),
        _declare_estimator("kmeans", _run_kmeans),
    ]
}
# `clusterer_online` and `clusterer_offline` are omitted. A study adds them only for the settings at which they are the
# reference methods, the denominators of its risk ratios (docs/explanation/scoring.md).
DEFAULT_METHODS = [
    replace(method, max_replicates=_DEFAULT_REPLICATE_LIMITS.get(name))
    for name, method in BUILTIN_METHODS.items()
    if name not in CLUSTERER_REFERENCES.values()
]
