"""The files that ``ghmm-bayes cluster`` writes.

The CSV columns and the keys of fit.json are a stored format, so they are all spelled out in this module. Row numbers
and lengths count the rows of the input files, and not the missing observations that fill gaps in their times.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ghmm_bayes import __version__
from ghmm_bayes.estimation.result import Fit
from ghmm_bayes.files.recording import Recording, compute_row_offsets
from ghmm_bayes.metrics import compute_dwells
from ghmm_bayes.plots.signal import draw_recording_figure
from ghmm_bayes.plots.style import save_figure
from ghmm_bayes.utils.atomic_write import write_csv, write_text
from ghmm_bayes.utils.validation import FloatArray, compute_trace_offsets

if TYPE_CHECKING:
    from ghmm_bayes.bayes.diagnostics import Diagnosis

FIT_FORMAT_VERSION = 2

LABELS_FILE_NAME = "labels.csv"
DWELLS_FILE_NAME = "dwells.csv"
FIT_FILE_NAME = "fit.json"
FIGURE_FILE_NAME = "trace.png"
POSTERIOR_FILE_NAME = "posterior.nc"
OUTPUT_FILE_NAMES = (LABELS_FILE_NAME, DWELLS_FILE_NAME, FIT_FILE_NAME, FIGURE_FILE_NAME, POSTERIOR_FILE_NAME)

# The keys of the tables and of the diagnostics in fit.json.
_ESTIMATE_KEYS = ["quantity", "estimate", "se", "low", "high"]
_STATE_KEYS = ["state", "channel", "share", "level", "mean", "sd"]
_SCORE_KEYS = ["method", "flips", "agreement"]
_POSTERIOR_ESTIMATE_KEYS = ["posterior", "mean", "sd", "low", "high"]
_DIAGNOSIS_KEYS = ["r_hat", "ess_bulk", "ess_tail", "divergences", "bfmi", "ok", "verdict"]

# A dwell continues through a gap if the label of every observation in the gap has at least this probability.
_MIN_GAP_LABEL_PROBABILITY = 0.95


@dataclass(frozen=True, eq=False)
class PosteriorSummary:
    """The part of a posterior sample that the command reports."""

    estimates: pd.DataFrame  # a row for each parameter: its name, mean, standard deviation and 95% interval
    held_fixed: str  # describes the parameters that were not sampled
    diagnosis: "Diagnosis"
    proba: FloatArray  # (n,) posterior probabilities of the state +1


@dataclass(frozen=True, eq=False)
class ClusterResult:
    """Everything that the command computes. The optional fields are None if there is no evidence of two states."""

    recording: Recording
    fit: Fit
    transition_rates: pd.DataFrame | None = None  # also None without a sampling rate
    posterior: PosteriorSummary | None = None  # also None unless it was requested
    scores: pd.DataFrame | None = None  # from `score_methods`


def write_result_files(output_directory: Path, result: ClusterResult) -> None:
    """Write the labels, the dwells, fit.json and the figure of `result` to `output_directory`."""
    recording = result.recording
    label_table = _build_label_table(recording, result.fit)
    write_csv(output_directory / LABELS_FILE_NAME, label_table)
    write_csv(output_directory / DWELLS_FILE_NAME, _build_dwell_table(recording, result.fit, label_table))

    fit_json = json.dumps(_serialize_result(result), indent=1, allow_nan=False)
    write_text(output_directory / FIT_FILE_NAME, fit_json + "\n")

    trace_offsets = compute_trace_offsets(recording.lengths, len(recording.X))
    figure = draw_recording_figure(recording.X, result.fit, recording.columns, trace_offsets, recording.truth)
    save_figure(figure, output_directory / FIGURE_FILE_NAME)


def _build_label_table(recording: Recording, fit: Fit) -> pd.DataFrame:
    """Return a row for each input row."""
    rows = recording.rows
    sources = pd.Categorical(recording.sources).repeat(recording.lengths)
    return pd.DataFrame({"source": sources[rows], "label": fit.labels[rows], "proba": fit.proba[rows]})


def _build_dwell_table(recording: Recording, fit: Fit, label_table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each run of equal labels. A run also ends at a gap in which the state is uncertain."""
    rows = recording.rows
    is_uncertain_gap = np.abs(fit.proba - 0.5) < _MIN_GAP_LABEL_PROBABILITY - 0.5
    is_uncertain_gap[rows] = False
    gap_offsets = np.searchsorted(rows, np.flatnonzero(is_uncertain_gap))
    dwells = compute_dwells(fit.labels[rows], np.union1d(compute_row_offsets(recording), gap_offsets))

    row_numbers = label_table.groupby("source", observed=True).cumcount() + 1  # within each file
    table = pd.DataFrame(
        {
            "source": label_table["source"].array[dwells.start],
            "label": dwells.label,
            "first_row": row_numbers.to_numpy()[dwells.start],
            "length": dwells.length,
            "complete": dwells.is_complete,
        }
    )
    if recording.rate:
        first_indices = rows[dwells.start]
        last_indices = rows[dwells.start + dwells.length - 1]
        table["duration"] = (last_indices - first_indices + 1) / recording.rate  # includes the gaps
    return table


def _serialize_result(result: ClusterResult) -> dict[str, Any]:
    """Return the content of fit.json."""
    content = _serialize_fit(result.recording, result.fit)
    if result.transition_rates is not None:
        content["rates"] = result.transition_rates["estimate"].tolist()
        content["estimates"] += _serialize_table(result.transition_rates.reset_index(), _ESTIMATE_KEYS)
    if result.posterior is not None:
        content["posterior"] = _serialize_posterior(result.posterior)
    if result.scores is not None:
        score_keys = _SCORE_KEYS if result.recording.truth is None else [*_SCORE_KEYS, "error"]
        content["methods"] = _serialize_table(result.scores, score_keys)
    return content


def _serialize_fit(recording: Recording, fit: Fit) -> dict[str, Any]:
    model = fit.model
    levels = model.levels[:, 0] if model.d == 1 else model.levels
    outlier_row_numbers = np.searchsorted(recording.rows, fit.outliers) + 1
    has_estimates = fit.evidence != "none"
    return {
        "format": FIT_FORMAT_VERSION,
        "version": __version__,
        "sources": recording.sources,
        "columns": recording.columns,
        "rate": recording.rate,
        "rate_unit": recording.rate_unit,
        "lengths": np.diff(compute_row_offsets(recording)).tolist(),
        "trusted": fit.trusted,
        "evidence": fit.evidence,
        "two_states": fit.two_states,
        "noise": fit.noise,
        "converged": fit.converged,
        "flips": fit.flips,
        "expected_error": fit.expected_error,
        "log_likelihood": fit.log_likelihood,
        "levels": levels.tolist(),
        "delta": [model.up, model.down],
        "snr": model.snr,
        "model": model.as_dict(),
        "outliers": outlier_row_numbers.tolist(),
        "estimates": _serialize_table(fit.estimates.reset_index(), _ESTIMATE_KEYS) if has_estimates else [],
        "states": _serialize_table(fit.states, _STATE_KEYS) if has_estimates else [],
        "checks": [{"name": check.name, "passed": check.passed, "sentence": check.sentence} for check in fit.checks],
        "notes": [*recording.notes, *fit.notes],
    }


def _serialize_posterior(posterior: PosteriorSummary) -> dict[str, Any]:
    diagnosis_table = pd.DataFrame([posterior.diagnosis.as_attributes()])
    return {
        "estimates": _serialize_table(posterior.estimates, _POSTERIOR_ESTIMATE_KEYS),
        "held_fixed": posterior.held_fixed,
        **_serialize_table(diagnosis_table, _DIAGNOSIS_KEYS)[0],
    }


def _serialize_table(table: pd.DataFrame, keys: list[str]) -> list[dict[str, Any]]:
    """Return a dict of the columns `keys` for each row. NaN and infinity, which JSON lacks, become None."""
    cells = table[keys].replace([np.inf, -np.inf], np.nan).astype(object)
    return cells.where(cells.notna(), None).to_dict("records")
