"""The peers that peer_benchmarks.py times: hmmlearn, dynamax, NumPyro and PyMC, each in its fastest form.

In the standard model the log-density of observation i in state ±1 is ±⟨Xᵢ, θ⟩, plus a term that does not depend on the
state. So each peer runs its recursion on the one-dimensional projections ⟨Xᵢ, θ⟩. Computing them is part of its time.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother
from numpyro import distributions

from ghmm_bayes.bayes.builtin.parameters import LOG_SNR_SCALE
from ghmm_bayes.estimation.hmmlearn_adapter import build_gaussian_hmm

CHAIN_COUNT = 2
TUNING_STEP_COUNT = 400  # per chain
DRAW_COUNT = 1000  # per chain
INITIAL_THETA = 0.5  # in every channel
INITIAL_DELTA = 0.01


def build_hmmlearn_call(function_name, X, model):
    """Return a function without parameters that computes ``gb.<function_name>(X, model)`` with hmmlearn.

    `function_name` is "smooth_proba", "viterbi" or "log_likelihood". `X` has shape (n, d), and "log_likelihood"
    requires d = 1.
    """
    theta_norm = np.sqrt(model.snr)
    hmm = build_gaussian_hmm(np.array([theta_norm]), model.chain)
    direction = model.theta[:, None] / theta_norm

    def project_observations():
        return X @ direction if model.d > 1 else X

    calls = {
        "smooth_proba": lambda: hmm.predict_proba(project_observations())[:, 1],
        "viterbi": lambda: 2 * hmm.predict(project_observations()) - 1,
        "log_likelihood": lambda: hmm.score(X),
    }
    return calls[function_name]


def build_dynamax_call(function_name, X, model):
    """Return a function without parameters that computes ``gb.<function_name>(X, model)`` with dynamax.

    `function_name` is "smooth_proba", "viterbi" or "log_likelihood". `X` has shape (n, d). It is converted to a JAX
    array here, outside the timed call.
    """
    initial_proba = jnp.full(2, 0.5)
    transition_matrix = jnp.array([[1 - model.up, model.up], [model.down, 1 - model.down]])

    @jax.jit
    def run_inference(X, theta):
        log_emissions = jnp.outer(X @ theta, jnp.array([-1, 1]))
        if function_name == "smooth_proba":
            return hmm_smoother(initial_proba, transition_matrix, log_emissions).smoothed_probs[:, 1]
        if function_name == "viterbi":
            return 2 * hmm_posterior_mode(initial_proba, transition_matrix, log_emissions) - 1
        n, d = X.shape
        state_independent_term = -(jnp.vdot(X, X) + n * (theta @ theta + d * jnp.log(2 * jnp.pi))) / 2
        return hmm_filter(initial_proba, transition_matrix, log_emissions).marginal_loglik + state_independent_term

    device_X = jnp.asarray(X)
    device_theta = jnp.asarray(model.theta)
    return lambda: run_inference(device_X, device_theta).block_until_ready()


def _advance_filter(predicted_proba, likelihood_ratio, delta):
    """Run one step of the forward recursion, and return the next predicted probability and the normalizer.

    With p = P(ηᵢ = +1 | earlier observations) and the likelihood ratio r = exp(2⟨Xᵢ, θ⟩), the normalizer is
    cᵢ = p·r + 1 - p, and the next p is δ + (1 - 2δ)·p·r/cᵢ. Up to a constant, the log-likelihood is

        Σᵢ (log cᵢ - ⟨Xᵢ, θ⟩) - n‖θ‖²/2.

    In this form a step costs one division, and exp and log are vectorized outside the loop.
    """
    normalizer = predicted_proba * likelihood_ratio + 1 - predicted_proba
    next_proba = delta + (1 - 2 * delta) * predicted_proba * likelihood_ratio / normalizer
    return next_proba, normalizer


def _compute_log_prior(snr, d, log):
    """Return the log-density of this package's default prior at a θ of d channels, up to a constant.

    log ‖θ‖² is logistic, and the direction is uniform. The peers sample θ itself, which is fastest for a clear signal.
    """
    return (1 / LOG_SNR_SCALE - d / 2) * log(snr) - 2 * log(1 + snr ** (1 / LOG_SNR_SCALE))


def build_numpyro_sampler(X):
    """Return a function ``sample(seed)`` that samples the posterior for the (n, d) array `X` with NumPyro's NUTS.

    It returns the draws of θ, of shape (chain, draw, d), and those of δ, of shape (chain, draw).
    """
    n, d = X.shape

    def define_model(X):
        theta = numpyro.sample("theta", distributions.ImproperUniform(distributions.constraints.real, (), (d,)))
        numpyro.factor("theta_prior", _compute_log_prior(theta @ theta, d, jnp.log))
        log_delta = numpyro.sample("log_delta", distributions.Uniform(np.log(0.1 / n), np.log(0.5)))
        delta = jnp.exp(log_delta)
        projections = X @ theta
        _, normalizers = jax.lax.scan(
            lambda predicted_proba, likelihood_ratio: _advance_filter(predicted_proba, likelihood_ratio, delta),
            init=0.5,
            xs=jnp.exp(2 * projections),
        )
        numpyro.factor("X", (jnp.log(normalizers) - projections).sum() - n * theta @ theta / 2)

    initial_values = {"theta": jnp.full(d, INITIAL_THETA), "log_delta": np.log(INITIAL_DELTA)}
    kernel = numpyro.infer.NUTS(define_model, init_strategy=numpyro.infer.init_to_value(values=initial_values))

    @jax.jit  # compiles the whole run, so that later calls compile nothing
    def run_chain(key):
        mcmc = numpyro.infer.MCMC(kernel, num_warmup=TUNING_STEP_COUNT, num_samples=DRAW_COUNT, progress_bar=False)
        mcmc.run(key, jnp.asarray(X))
        return mcmc.get_samples()

    def sample(seed):
        keys = jax.random.split(jax.random.PRNGKey(seed), CHAIN_COUNT)
        chains = [run_chain(key) for key in keys]
        theta_draws = np.array([chain["theta"] for chain in chains])
        delta_draws = np.exp([chain["log_delta"] for chain in chains])
        return theta_draws, delta_draws

    return sample


def build_pymc_scan_sampler(X):
    """Return a sampler like `build_numpyro_sampler`, for a PyMC model whose likelihood is a `pytensor.scan`.

    JAX compiles and differentiates the model, and nutpie samples it.
    """
    n, d = X.shape
    with pm.Model() as model:
        theta = pm.Flat("theta", shape=d)
        pm.Potential("theta_prior", _compute_log_prior((theta**2).sum(), d, pt.log))
        log_delta = pm.Uniform("log_delta", np.log(0.1 / n), np.log(0.5))
        delta = pt.exp(log_delta)
        projections = X @ theta
        # The scan computes only the predicted probabilities. The normalizers follow from them in one vector operation.
        later_proba = pytensor.scan(
            lambda likelihood_ratio, proba, delta: _advance_filter(proba, likelihood_ratio, delta)[0],
            sequences=pt.exp(2 * projections[:-1]),
            outputs_info=pt.constant(0.5, dtype="float64"),
            non_sequences=delta,
            return_updates=False,
        )
        predicted_proba = pt.concatenate([[0.5], later_proba])
        _, normalizers = _advance_filter(predicted_proba, pt.exp(2 * projections), delta)
        pm.Potential("X", (pt.log(normalizers) - projections).sum() - n * (theta**2).sum() / 2)

    initial_values = {"theta": np.full(d, INITIAL_THETA), "log_delta": np.log(INITIAL_DELTA)}
    compiled_model = nutpie.compile_pymc_model(
        model, initial_points=initial_values, jitter_rvs=set(), backend="jax", gradient_backend="jax"
    )

    def sample(seed):
        idata = nutpie.sample(
            compiled_model,
            tune=TUNING_STEP_COUNT,
            draws=DRAW_COUNT,
            chains=CHAIN_COUNT,
            cores=1,
            seed=seed,
            progress_bar=False,
        )
        return idata.posterior.theta.values, np.exp(idata.posterior.log_delta.values)

    return sample
