"""Per-observation log-likelihood ratios λᵢ = log p(Xᵢ | ηᵢ = +1) − log p(Xᵢ | ηᵢ = −1)."""

from ghmm_bayes.inference.kim_filter import run_kim_filter
from ghmm_bayes.inference.linear.projection import compute_innovations, compute_linear_log_ratios
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations, transform_observations
from ghmm_bayes.utils.validation import FloatArray


def compute_log_ratios(observations: Observations, model: Model) -> FloatArray:
    """Return a new (n,) array of λᵢ, with 0 for a missing observation.

    `observations` are in the units of the data, and `model` must pass `check_has_log_ratios`.
    """
    if model.is_linear:
        innovations = compute_innovations(observations, model.ar)
        return compute_linear_log_ratios(innovations, model)
    return run_kim_filter(transform_observations(observations, model), model).log_ratios


def check_has_log_ratios(model: Model, caller_name: str) -> None:
    """Raise ValueError if λᵢ is undefined for `model`. The message starts with `caller_name`."""
    structure = model.noise_structure
    if structure.has_log_ratios:
        return
    cause = "a model with drift" if structure.has_drift else f"jumps='sharp' with ar={model.ar.round(3).tolist()}"
    raise ValueError(
        f"{caller_name} requires per-observation log-likelihood ratios, which are undefined for {cause}. "
        "Use filter_proba, smooth_proba or viterbi, or refit with noise='filtered'."
    )
