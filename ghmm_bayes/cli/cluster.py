"""``ghmm-bayes cluster``: fit a model to recordings, label them, and compare the labels of other methods."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ghmm_bayes as gb
from ghmm_bayes.cli.cluster_files import (
    FIT_FILE_NAME,
    OUTPUT_FILE_NAMES,
    POSTERIOR_FILE_NAME,
    ClusterResult,
    PosteriorSummary,
    write_result_files,
)
from ghmm_bayes.cli.method_comparison import compute_method_labels, score_methods
from ghmm_bayes.estimation.result import MAX_DISPLAYED_CHANNELS, Fit
from ghmm_bayes.files.recording import Recording, read_recording
from ghmm_bayes.metrics import threshold_labels
from ghmm_bayes.utils.atomic_write import archive_files, stage_files
from ghmm_bayes.utils.formatting import format_estimates, format_sections

_POSTERIOR_DRAW_COUNT = 200  # draws over which the state probabilities are averaged
_SCORES_CAPTION = (
    "The rules use the fitted model; hmmlearn and k-means fit their own. Agreement is with the labels of the fit. "
    "Percentages are computed up to a global sign."
)


def run_command(
    files: list[str], noise: str | None, ar_order: int | None, posterior: bool, out: str, **reading_options: Any
) -> None:
    """Fit the recordings, write the output files, and print a report.

    Parameters
    ----------
    files : list of str
        Paths of the recordings.
    noise, ar_order
        As in `fit`.
    posterior : bool
        Whether to sample the posterior too.
    out : str
        The output directory. Its files are replaced only if the whole command succeeds.
    **reading_options
        Keyword arguments of `read_recording`.
    """
    recording = read_recording(files, **reading_options)
    output_directory = Path(out)
    _check_output_paths(output_directory, files)

    with stage_files(output_directory, marker_name=FIT_FILE_NAME) as staging_directory:
        posterior_path = staging_directory / POSTERIOR_FILE_NAME if posterior else None
        result = _analyze_recording(recording, {"noise": noise, "ar_order": ar_order}, posterior_path)
        sections = _build_report(result, is_posterior_requested=posterior)
        write_result_files(staging_directory, result)
        written_names = [name for name in OUTPUT_FILE_NAMES if (staging_directory / name).exists()]
        if result.posterior is None:
            archive_directory = archive_files(output_directory, [POSTERIOR_FILE_NAME])
            if archive_directory is not None:
                sections.append(f"The {POSTERIOR_FILE_NAME} of an earlier run was moved to {archive_directory}.")
    sections.append(f"Wrote {', '.join(written_names)} in {output_directory}.")
    print(format_sections(sections))


def _check_output_paths(output_directory: Path, input_paths: list[str]) -> None:
    for name in OUTPUT_FILE_NAMES:
        path = output_directory / name
        is_input = path.exists() and any(path.samefile(input_path) for input_path in input_paths)
        if is_input or path.is_dir():
            raise ValueError(f"{path} is an input file or a directory, and would be overwritten; choose another --out")


def _analyze_recording(recording: Recording, fit_options: dict[str, Any], posterior_path: Path | None) -> ClusterResult:
    """Fit the model and score the methods. If `posterior_path` is not None, sample the posterior and save it there."""
    # `reported_on` excludes the gaps in time from the summary statistics of the fit.
    fit = gb.fit(recording.X, lengths=recording.lengths, **fit_options).reported_on(recording.rows)
    if fit.evidence == "none":
        return ClusterResult(recording, fit)

    labels_by_method = compute_method_labels(recording, fit)
    posterior = None
    if posterior_path is not None:
        posterior = _sample_posterior(recording, fit_options, posterior_path)
        labels_by_method["pymc"] = threshold_labels(posterior.proba)
    return ClusterResult(
        recording,
        fit,
        transition_rates=_estimate_transition_rates(fit, recording),
        posterior=posterior,
        scores=score_methods(labels_by_method, recording),
    )


def _estimate_transition_rates(fit: Fit, recording: Recording) -> pd.DataFrame | None:
    """Return the rates of the continuous-time chain that gives the fitted chain when it is sampled.

    A flip probability p corresponds to the rate p · f · (−log(1 − up − down)) / (up + down), where f is the sampling
    rate, up is P(−1 → +1) and down is P(+1 → −1). The table has the columns of `Fit.estimates`. Returns None if f is
    unknown, or if up + down ≥ 1.
    """
    total_probability = fit.model.up + fit.model.down
    if not recording.rate or total_probability >= 1:
        return None
    probabilities = fit.estimates.loc[["up", "down"]]
    rates = probabilities * recording.rate * -math.log1p(-total_probability) / total_probability
    rates.loc[probabilities["high"] == 1, "high"] = math.inf  # no finite rate makes a flip certain
    return rates.rename(lambda direction: f"rate {direction}, per {recording.rate_unit}")


def _sample_posterior(recording: Recording, fit_options: dict[str, Any], path: Path) -> PosteriorSummary:
    """Sample the posterior, save it to `path`, and summarize it."""
    from ghmm_bayes.bayes import storage
    from ghmm_bayes.bayes.sampling import PosteriorWarning

    print("Sampling the posterior...", flush=True)
    with warnings.catch_warnings(action="ignore", category=PosteriorWarning):  # the report includes the diagnosis
        idata = gb.sample_posterior(recording.X, lengths=recording.lengths, seed=0, **fit_options)
    storage.save_posterior(idata, path)

    variable_names = ["snr", "delta"]
    if recording.X.shape[1] <= MAX_DISPLAYED_CHANNELS:
        variable_names = ["levels", "sigma", "scale_ratio", "tails", *variable_names]
    sampled_names = tuple(name for name in variable_names if name in idata.posterior)
    rows = []
    for name, draws in storage.extract_element_draws(idata, "posterior", sampled_names).items():
        low, high = np.quantile(draws, [0.025, 0.975])
        rows.append((name, draws.mean(), draws.std(), low, high))
    return PosteriorSummary(
        estimates=pd.DataFrame(rows, columns=["posterior", "mean", "sd", "low", "high"]),
        held_fixed=idata.posterior.attrs["held_fixed"],
        diagnosis=gb.diagnose(idata),
        proba=gb.posterior_proba(idata, draws=_POSTERIOR_DRAW_COUNT),
    )


def _build_report(result: ClusterResult, is_posterior_requested: bool) -> list[str | pd.DataFrame]:
    """Return the paragraphs and tables to print."""
    verdict, title, *fit_sections = result.fit.build_sections()
    if result.transition_rates is not None:
        fit_sections.insert(1, format_estimates(result.transition_rates.reset_index()))  # below the other estimates
    sections = [verdict, *result.recording.notes, title, *fit_sections]

    if result.posterior is not None:
        sections.append(format_estimates(result.posterior.estimates))
        sections.append(result.posterior.held_fixed)
        sections.extend(result.posterior.diagnosis.build_sections())
    elif is_posterior_requested:
        sections.append("The posterior was not sampled, because there is no evidence of two states.")

    if result.scores is not None:
        fraction_columns = [name for name in ("agreement", "error") if name in result.scores]
        percentages = {name: result.scores[name].map("{:.3%}".format) for name in fraction_columns}
        sections.append(result.scores.assign(**percentages))
        sections.append(_SCORES_CAPTION)
    return sections
