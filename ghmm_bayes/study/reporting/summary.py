"""Aggregation of result rows into risks, paired ratios and paired differences. Standard errors are over replicates."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ghmm_bayes.study.design.scenario import has_few_flips
from ghmm_bayes.study.evaluation.intervals import (
    CellScale,
    Comparison,
    Losses,
    compare_losses,
    group_losses_by_method,
    select_paired_losses,
)
from ghmm_bayes.study.evaluation.monte_carlo import Estimate, estimate_mean, estimate_paired_difference
from ghmm_bayes.study.reporting.exact_risks import compute_exact_risk
from ghmm_bayes.study.storage import schema
from ghmm_bayes.study.storage.metadata import StudyMetadata
from ghmm_bayes.utils.validation import FloatArray, IntArray


class _CellRows(NamedTuple):
    """The result rows of one cell. `row_indices` and `losses` are keyed by method name."""

    settings: dict[Any, Any]
    row_indices: dict[str, IntArray]
    losses: dict[str, Losses]

    @property
    def scale(self) -> CellScale:
        return CellScale(self.settings["n"], self.settings["snr"], self.settings["delta"])


def build_summary(rows: pd.DataFrame, metadata: StudyMetadata) -> pd.DataFrame:
    """Summarize the result rows of each cell and method.

    Parameters
    ----------
    rows : DataFrame
        One result row for each cell, replicate and method.
    metadata : StudyMetadata

    Returns
    -------
    DataFrame
        One row for each cell and method; see docs/reference/study-results.md. Means exclude the replicates on which
        the method failed.
    """
    builder = _SummaryRowBuilder(rows, metadata)
    summary_rows = [
        builder.build_row(cell, method_name)
        for cell in _group_by_cell(rows, metadata.setting_names)
        for method_name in cell.row_indices
    ]
    summary = pd.DataFrame(summary_rows)

    for column, option in find_swept_columns(metadata).items():
        swept_methods = [method for method in metadata.methods if option in method.sweep]
        values = schema.unify_column_type([method.options[option] for method in swept_methods])
        value_by_method = {method.name: value for method, value in zip(swept_methods, values, strict=True)}
        summary[column] = summary.method.map(value_by_method)

    unused_settings = [name for name, default in schema.SETTING_DEFAULTS.items() if (summary[name] == default).all()]
    return summary.drop(columns=unused_settings)


def find_swept_columns(metadata: StudyMetadata) -> dict[str, str]:
    """Map the summary column of each swept option to the option's name.

    The column has the name of the option, with the prefix ``method_`` if another column already has that name.
    """
    study_columns = {*metadata.setting_names, *metadata.metric_names, *(f"{name}_se" for name in metadata.metric_names)}
    option_by_column = {}
    for method in metadata.methods:
        for option in method.sweep:
            has_name_clash = schema.is_reserved_column(option) or option in study_columns
            column = f"method_{option}" if has_name_clash else option
            option_by_column[column] = option
    return option_by_column


def compute_paired_differences(rows: pd.DataFrame, setting_names: list[str], first: str, second: str) -> pd.DataFrame:
    """Estimate the risk of the method `first` minus that of `second` in each cell.

    Parameters
    ----------
    rows : DataFrame
        One result row for each cell, replicate and method.
    setting_names : list of str
        The columns that identify a cell.
    first, second : str
        Method names. Only the replicates on which both succeeded are used.

    Returns
    -------
    DataFrame
        One row for each cell, as in `Results.difference`.
    """
    difference_rows = []
    for cell in _group_by_cell(rows, setting_names):
        pair_count = 0
        difference = Estimate()
        if first in cell.losses and second in cell.losses:
            paired = select_paired_losses(cell.losses[first], cell.losses[second], cell.scale)
            pair_count = int(np.isfinite(paired.first - paired.second).sum())
            difference = estimate_paired_difference(paired.first, paired.second)
        difference_rows.append({**cell.settings, "pairs": pair_count, **_expand_estimate("difference", difference)})
    return pd.DataFrame(difference_rows)


class _SummaryRowBuilder:
    """Builds the rows of a summary. It converts each column to an array once, because indexing pandas is slow."""

    def __init__(self, rows: pd.DataFrame, metadata: StudyMetadata) -> None:
        self.methods = metadata.methods_by_name
        self.precision = metadata.precision
        self.references_know_noise = all(study.references_know_noise for study in metadata.component_studies)
        self.reference_names = rows.reference
        self.is_failed = (rows.status != schema.STATUS_OK).to_numpy()
        self.is_flagged = rows.flagged.to_numpy()
        self.looks_ahead = rows.looks_ahead.to_numpy()
        self.seconds = rows.seconds.to_numpy()
        self.flip_counts = rows.flips.to_numpy()
        # The values whose mean and standard error the summary reports, by summary column.
        self.averaged_values: dict[str, FloatArray] = {
            "counted_risk": rows.loss.to_numpy(),
            "classification_risk": rows.classification_loss.to_numpy(),
            "theta_error": rows.theta_error.abs().to_numpy(),
            "norm_error": rows.norm_error.abs().to_numpy(),
            "delta_error": rows.delta_error.abs().to_numpy(),
            **{name: rows[name].to_numpy() for name in metadata.metric_names},
        }

    def build_row(self, cell: _CellRows, method_name: str) -> dict[str, Any]:
        """Return the summary row of one method in one cell."""
        indices = cell.row_indices[method_name]
        reference_name: Any = self.reference_names.iat[indices[0]]
        is_reference_bayes = self._is_bayes_rule(reference_name, cell.settings)
        comparison = compare_losses(
            cell.losses[method_name],
            cell.losses[reference_name],
            cell.scale,
            flip_count=self.flip_counts[indices].sum(),
            attempt_count=len(indices),
        )
        comparison = self._adjust_comparison(comparison, is_reference_bayes)
        return {
            **cell.settings,
            "method": method_name,
            "reference": reference_name,
            "replicates": len(indices),
            "failures": int(self.is_failed[indices].sum()),
            "flagged": int(self.is_flagged[indices].sum()),
            **_expand_estimate("risk", comparison.risk),
            **_expand_estimate("ratio", comparison.ratio),
            "exact_risk": self._compute_exact_risk(method_name, cell.settings),
            **_expand_estimate("difference", comparison.difference),
            "score": comparison.score,
            "differing": comparison.differing_count,
            "caveat": comparison.caveat,
            "disagrees": comparison.is_expected_loss_rejected,
            **self._compute_means(indices),
            "seconds": np.median(self.seconds[indices]),
            "looks_ahead": self.looks_ahead[indices].any(),
            "few_flips": has_few_flips(cell.settings["n"], cell.settings["delta"]),
            "reference_is_bayes": is_reference_bayes,
        }

    def _is_bayes_rule(self, reference_name: str, settings: dict[str, Any]) -> bool:
        """Return whether the reference method is provably optimal. clusterer_online is only the best known rule."""
        if reference_name == "clusterer_online" or not _are_default(settings, ["generator"]):
            return False
        return self.references_know_noise or _are_default(settings, ["tails", "correlation"])

    def _adjust_comparison(self, comparison: Comparison, is_reference_bayes: bool) -> Comparison:
        """Clip the interval of a ratio to the Bayes risk at its minimum of 1, and mark a missed precision target."""
        ratio = comparison.ratio
        if is_reference_bayes and ratio.low < 1 <= ratio.value and comparison.score == schema.SCORE_EXPECTED:
            comparison = comparison._replace(ratio=ratio._replace(low=1.0))
        if self.precision and ratio.se > self.precision * ratio.value:
            comparison = comparison._replace(caveat=schema.CAVEAT_PRECISION_NOT_REACHED)
        return comparison

    def _compute_exact_risk(self, method_name: str, settings: dict[str, Any]) -> float:
        is_standard_model = _are_default(settings, list(schema.SETTING_DEFAULTS))
        if not is_standard_model:
            return np.nan
        return compute_exact_risk(self.methods[method_name], settings["snr"], settings["delta"])

    def _compute_means(self, indices: IntArray) -> dict[str, float]:
        columns = {}
        for name, values in self.averaged_values.items():
            mean = estimate_mean(values[indices])
            columns[name] = mean.value
            columns[f"{name}_se"] = mean.se
        return columns


def _group_by_cell(rows: pd.DataFrame, setting_names: list[str]) -> Iterator[_CellRows]:
    """Yield the result rows of each cell. Cells and methods keep their order of first appearance."""
    cell_codes = rows.groupby(setting_names, sort=False).ngroup().to_numpy()
    method_codes, method_names = pd.factorize(rows.method)
    loss_values = rows[schema.LOSS_COLUMNS].to_numpy().T
    replicate_indices = rows.replicate.to_numpy()

    cell_ends = np.cumsum(np.bincount(cell_codes))
    indices_by_cell = np.split(np.argsort(cell_codes, kind="stable"), cell_ends[:-1])
    first_indices = [cell_indices[0] for cell_indices in indices_by_cell]
    settings_by_cell = rows[setting_names].iloc[first_indices].to_dict("records")

    for settings, cell_indices in zip(settings_by_cell, indices_by_cell, strict=True):
        cell_method_codes = method_codes[cell_indices]
        losses = group_losses_by_method(
            loss_values[:, cell_indices], cell_method_codes, replicate_indices[cell_indices], len(method_names)
        )
        present_codes = pd.unique(cell_method_codes)
        yield _CellRows(
            settings,
            row_indices={method_names[code]: cell_indices[cell_method_codes == code] for code in present_codes},
            losses={method_names[code]: losses[code] for code in present_codes},
        )


def _are_default(settings: dict[str, Any], names: list[str]) -> bool:
    return all(settings[name] == schema.SETTING_DEFAULTS[name] for name in names)


def _expand_estimate(name: str, estimate: Estimate) -> dict[str, float]:
    return {name + suffix: value for suffix, value in zip(schema.ESTIMATE_SUFFIXES, estimate, strict=True)}
