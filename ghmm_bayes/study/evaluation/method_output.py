"""Validation of what a method returns, and the errors of its parameter estimates.

A method's output is an array of labels, or a dict with some of the keys in `_OUTPUT_KEYS`; see `method`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ghmm_bayes.metrics import count_label_errors, threshold_labels
from ghmm_bayes.model import Model
from ghmm_bayes.study.storage.schema import STATUS_FAILED, STATUS_OK
from ghmm_bayes.utils.validation import FloatArray, IntArray, check_choice

_OUTPUT_KEYS = (
    "labels",
    "proba",
    "theta",
    "norm",
    "delta",
    "flagged",
    "diagnostics",
    "r_hat",
    "ess_bulk",
    "divergences",
)
_MAX_MESSAGE_LENGTH = 500  # characters
_PROBA_TOLERANCE = 1e-9  # rounding may put a probability slightly outside [0, 1]


class Prediction(NamedTuple):
    """A method's estimate of the states."""

    labels: IntArray  # (n,), each −1 or +1
    proba: FloatArray | None  # (n,) probabilities P(ηᵢ = +1), if the method returns them


class Outcome(NamedTuple):
    """The record of a call, apart from its scores. The fields are stored by position, as in `OUTCOME_DEFAULTS`."""

    # Each error is NaN if the method does not estimate that parameter.
    theta_error: float = math.nan  # ‖θ̂ − θ‖, minimized over the sign of θ̂
    norm_error: float = math.nan  # the estimate of ‖θ‖², minus ‖θ‖²
    delta_error: float = math.nan  # δ̂ − δ
    status: str = STATUS_OK
    error: str = ""  # from the method if the status is STATUS_FAILED, and otherwise from a metric
    flagged: bool = False  # the fit is unreliable
    diagnostics: str = ""
    looks_ahead: bool = False  # the method failed the causality check
    r_hat: float = math.nan
    ess_bulk: float = math.nan
    divergences: float = math.nan


def extract_prediction(output: Any) -> Prediction:
    """Return the prediction in a method's `output`, without validation. Labels default to thresholded `proba`."""
    if not isinstance(output, dict):
        return Prediction(output, None)
    labels = output["labels"] if "labels" in output else threshold_labels(output["proba"])
    return Prediction(labels, output.get("proba"))


def parse_method_output(output: Any, eta: IntArray, true_model: Model) -> tuple[Prediction, Outcome]:
    """Validate a method's output, and compare its parameter estimates with the truth.

    Parameters
    ----------
    output : object
        What the method returned. If it is malformed, an exception is raised.
    eta : (n,) array of −1 and +1
        The true states.
    true_model : Model

    Returns
    -------
    prediction : Prediction
    outcome : Outcome
    """
    fields = dict(output) if isinstance(output, dict) else {"labels": output}
    for key in fields:
        check_choice("key in the method's result:", key, _OUTPUT_KEYS)
    if fields.get("proba") is not None:
        fields["proba"] = _check_proba(fields["proba"], len(eta))
    elif "labels" not in fields:
        raise ValueError("the method's result has neither 'labels' nor 'proba'")
    labels, proba = extract_prediction(fields)
    return Prediction(_check_labels(labels, eta), proba), _build_outcome(fields, true_model)


def build_failure_outcome(message: str) -> Outcome:
    """Return the outcome of a call that produced no labels, with the error `message`."""
    return Outcome(status=STATUS_FAILED, error=sanitize_message(message))


def format_exception(error: BaseException) -> str:
    """Return "TypeName: message" for `error`."""
    return f"{type(error).__name__}: {error}"


def sanitize_message(message: str) -> str:
    """Truncate `message` for storage in a result row, and replace the characters that UTF-8 cannot encode."""
    return message[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()


def _check_labels(labels: Any, eta: IntArray) -> IntArray:
    try:
        count_label_errors(labels, eta)  # called only for its validation
    except ValueError as error:
        may_be_probabilities = np.shape(labels) == eta.shape and np.asarray(labels).dtype.kind == "f"
        hint = "; return probabilities as dict(proba=...)" if may_be_probabilities else ""
        raise ValueError(f"{error}{hint}") from None
    return np.ascontiguousarray(labels, dtype=np.int64)


def _check_proba(values: Any, n: int) -> FloatArray:
    proba: FloatArray = np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)
    if proba.shape != (n,):
        raise ValueError(f"proba must have shape {(n,)}, with P(state = +1) for each observation; got {proba.shape}")
    is_valid = np.abs(proba - 0.5) <= 0.5 + _PROBA_TOLERANCE  # false for NaN
    if not is_valid.all():
        raise ValueError(f"proba must be between 0 and 1; got {proba[~is_valid][0]}")
    return proba.clip(0, 1)


def _build_outcome(fields: dict[str, Any], true_model: Model) -> Outcome:
    errors = _compute_estimation_errors(fields, true_model)
    is_flagged = bool(fields.get("flagged", False))
    diagnostics = sanitize_message(str(fields.get("diagnostics", "")))
    if not all(math.isfinite(error) for error in errors.values()):
        is_flagged = True
        diagnostics = diagnostics or "An estimate is not finite."
    return Outcome(
        theta_error=errors.get("theta", math.nan),
        norm_error=errors.get("squared_norm", math.nan),
        delta_error=errors.get("delta", math.nan),
        flagged=is_flagged,
        diagnostics=diagnostics,
        r_hat=float(fields.get("r_hat", math.nan)),
        ess_bulk=float(fields.get("ess_bulk", math.nan)),
        divergences=float(fields.get("divergences", math.nan)),
    )


def _compute_estimation_errors(fields: dict[str, Any], true_model: Model) -> dict[str, float]:
    """Return the error of each parameter that the method estimates. An explicit ``norm`` overrides that of θ̂."""
    true_theta = true_model.theta
    errors = {}
    if "theta" in fields:
        theta: FloatArray = np.reshape(fields["theta"], true_model.d)
        errors["theta"] = float(min(np.linalg.norm(theta - true_theta), np.linalg.norm(theta + true_theta)))
        errors["squared_norm"] = float(theta @ theta - true_theta @ true_theta)
    if "norm" in fields:
        errors["squared_norm"] = float(fields["norm"]) ** 2 - float(true_theta @ true_theta)
    if "delta" in fields:
        errors["delta"] = float(fields["delta"]) - true_model.flip_rate
    return errors
