# The public names. Editors and type checkers read this file, and so does `lazy_loader` when a name is first used.

from . import plots, theory
from .bayes.calibration import Calibration, calibrate
from .bayes.diagnostics import Diagnosis, diagnose
from .bayes.distribution import TwoStateHMM
from .bayes.labels import compute_posterior_labels
from .bayes.optional_groups import add_log_likelihood
from .bayes.predictive import PredictiveCheck, predictive_check
from .bayes.pymc_model import build_pymc_model
from .bayes.sampling import PosteriorWarning, sample_posterior
from .bayes.states import Flips, posterior_flips, posterior_proba
from .estimation.api import fit
from .estimation.diagnostics.model_checks import Check
from .estimation.result import Fit
from .estimation.spectral import (
    adaptive_offline_window,
    adaptive_online_window,
    estimate_delta,
    estimate_norm,
    estimate_theta,
    norm_intervals,
)
from .estimation.streaming import Stream
from .files.recording import Recording, read_recording
from .inference.api import filter_proba, log_likelihood, sample_paths, smooth_proba, viterbi
from .metrics import hamming_loss
from .model import Model
from .rules.clustering import clusterer_offline, clusterer_online
from .rules.families import LinearRule, RecursiveRule
from .rules.simple import centered_window, offline_barrier, offline_window, online_barrier, online_window
from .study.api import compare
from .study.design.methods import Method, method
from .study.joining import join_results
from .study.results import Results, load_results
from .theory import exact_risk

__version__: str
__all__ = [
    "Calibration",
    "Check",
    "Diagnosis",
    "Fit",
    "Flips",
    "LinearRule",
    "Method",
    "Model",
    "PosteriorWarning",
    "PredictiveCheck",
    "Recording",
    "RecursiveRule",
    "Results",
    "Stream",
    "TwoStateHMM",
    "adaptive_offline_window",
    "adaptive_online_window",
    "add_log_likelihood",
    "build_pymc_model",
    "calibrate",
    "centered_window",
    "clusterer_offline",
    "clusterer_online",
    "compare",
    "compute_posterior_labels",
    "diagnose",
    "estimate_delta",
    "estimate_norm",
    "estimate_theta",
    "exact_risk",
    "filter_proba",
    "fit",
    "hamming_loss",
    "join_results",
    "load_results",
    "log_likelihood",
    "method",
    "norm_intervals",
    "offline_barrier",
    "offline_window",
    "online_barrier",
    "online_window",
    "plots",
    "posterior_flips",
    "posterior_proba",
    "predictive_check",
    "read_recording",
    "sample_paths",
    "sample_posterior",
    "smooth_proba",
    "theory",
    "viterbi",
]
