"""Tables of formatted estimates, shared by the printed summary, the HTML report and the LaTeX output.

In every function, `summary` is the table from `build_summary`, or a subset of its rows, and `column` is "risk",
"ratio" or the name of a metric.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from ghmm_bayes.study.reporting import facets
from ghmm_bayes.study.reporting.notes import build_notes
from ghmm_bayes.study.storage.metadata import StudyMetadata
from ghmm_bayes.utils.formatting import format_with_error

CAPTIONS = {
    "risk": "Risk",
    "ratio": "Ratio to the Bayes risk",
    "delay": "Detection delay in observations",
    "false_flips": "False flips per replicate",
    "brier": "Brier score",
}
_ROW_GROUPS = ("", "online", "offline", "exact", "norm estimator")  # in order; the first has the covarying settings
_NORM_ESTIMATING_METHODS = ("adaptive_online_window", "adaptive_offline_window")
_MIN_RELATIVE_STANDARD_ERROR = 1e-12  # a smaller one is not shown
_MAX_RATIO_DECIMALS = 4
_ROUNDING_TOLERANCE = 1e-6  # in units of the last digit shown


class TextTable(NamedTuple):
    """A table whose entries are strings."""

    caption: str
    axis_name: str  # the heading of the column of row labels
    entries: pd.DataFrame  # indexed by (group, row label), with one column for each value on the axis
    notes: list[str]

    def to_frame(self) -> pd.DataFrame:
        """Return the entries with the row labels as the first column, and a heading row above each named group."""
        flat_rows = []
        for group, group_entries in self.entries.groupby(level=0, sort=False):
            if group:
                flat_rows.append([f"{group}:"] + [""] * group_entries.shape[1])
            for (_, row_label), *texts in group_entries.itertuples():
                flat_rows.append([row_label, *texts])
        return pd.DataFrame(flat_rows, columns=[self.axis_name, *self.entries.columns])


def list_reported_columns(metadata: StudyMetadata) -> list[str]:
    """Return the summary columns that get a table and a figure in the report."""
    return ["ratio", "risk", *metadata.metric_names]


def build_tables(summary: pd.DataFrame, column: str) -> Iterator[TextTable]:
    """Yield one table of `column` for each panel, with the methods as rows and the main axis as columns."""
    axis = facets.select_main_axis(summary)
    method_labels = _format_method_labels(summary)
    for panel in facets.split_into_panels(summary, axis):
        entries = _build_entries(panel, axis, column, method_labels)
        if entries is not None:
            caption = f"{format_caption(panel.rows, column)} at {panel.title}"
            yield TextTable(caption, facets.format_setting_name(axis), entries, build_notes(panel.rows, [column]))


def format_caption(summary: pd.DataFrame, column: str) -> str:
    """Return the description of `column`. It mentions the Bayes risk only if all reference methods attain it."""
    caption = CAPTIONS.get(column, column)
    if summary.reference_is_bayes.all():
        return caption
    return caption.replace("Bayes risk", "reference risk")


def format_entry(row: dict[Any, Any], column: str) -> str:
    """Format `column` of one summary `row`, with its uncertainty and the number of failed replicates."""
    if column == "ratio":
        text = _format_ratio(row["ratio"], row["ratio_low"], row["ratio_high"])
    elif column == "risk" and math.isnan(row["risk_se"]) and not math.isnan(row["risk_high"]):
        text = f"< {row['risk_high']:.2g}"
    else:
        text = _format_mean(row[column], row[f"{column}_se"])
    if row["failures"]:
        text += f" ({row['failures']} failed)"
    return text


def _build_entries(panel: facets.Panel, axis: str, column: str, method_labels: dict[Any, str]) -> pd.DataFrame | None:
    """Return `TextTable.entries` for one panel, or None if it has no method to show."""
    headings = _format_headings(panel.rows, axis)
    # texts[group][row label][column heading]
    texts: dict[str, dict[str, dict[str, str]]] = {group: defaultdict(dict) for group in _ROW_GROUPS}
    for row in panel.rows.to_dict("records"):
        method_name = row["method"]
        heading = headings[row[axis]]
        if row["few_flips"]:
            heading += "†"
        for setting in panel.covarying_settings:
            texts[""][facets.format_setting_name(setting)][heading] = facets.format_setting_value(setting, row[setting])
        if column != "ratio" or method_name != row["reference"]:
            mode = facets.get_mode(row["reference"])
            texts[mode][method_labels[method_name]][heading] = format_entry(row, column)
        if column != "risk":
            continue
        if method_name != "hmmlearn" and not math.isnan(row["exact_risk"]):  # hmmlearn's equals bayes_offline's
            texts["exact"][method_name][heading] = f"{row['exact_risk']:.3g}"
        if method_name in _NORM_ESTIMATING_METHODS:
            texts["norm estimator"]["error of ‖θ‖²"][heading] = _format_mean(row["norm_error"], row["norm_error_se"])

    if not texts["online"] and not texts["offline"]:
        return None
    index = [(group, row_label) for group in _ROW_GROUPS for row_label in texts[group]]
    table_rows = [texts[group][row_label] for group, row_label in index]
    return pd.DataFrame(table_rows, index=pd.MultiIndex.from_tuples(index)).fillna("")


def _format_method_labels(summary: pd.DataFrame) -> dict[Any, str]:
    """Return each method's row label. It gives the replicate count if that is constant, and below the study's."""
    count_ranges = summary.groupby("method").replicates.agg(["min", "max"])
    study_count = count_ranges["max"].max()
    labels = {}
    for name, min_count, max_count in count_ranges.itertuples():
        is_limited = min_count == max_count < study_count
        labels[name] = f"{name} ({max_count:,} replicates)" if is_limited else name
    return labels


def _format_headings(rows: pd.DataFrame, axis: str) -> dict[Any, str]:
    """Return the heading for each value of `axis`, in full precision if rounding would make two headings equal."""
    values = rows[axis].drop_duplicates().tolist()
    headings = {value: facets.format_setting_value(axis, value) for value in values}
    if len(set(headings.values())) < len(headings):
        return {value: str(value) for value in values}
    return headings


def _format_mean(mean: float, standard_error: float) -> str:
    """Return "mean ± standard_error", rounded to two significant digits of the standard error."""
    if math.isnan(mean):
        return "n/a"
    if not standard_error > _MIN_RELATIVE_STANDARD_ERROR * abs(mean):  # also true for NaN
        return f"{mean:.3g}"
    return f"{format_with_error(mean, standard_error)} ± {format_with_error(standard_error, standard_error)}"


def _format_ratio(ratio: float, lower: float, upper: float) -> str:
    """Return "ratio [lower, upper]", with the limits rounded outward. The interval is skewed, so ± would mislead."""
    if math.isnan(ratio):
        return "n/a"
    if math.isnan(upper):
        return f"{ratio:.3g}?"
    decimals = 1 - math.floor(math.log10(upper - lower))  # two significant digits of the width
    decimals = min(max(decimals, 0), _MAX_RATIO_DECIMALS)
    scale = 10**decimals
    rounded_lower = math.floor(lower * scale + _ROUNDING_TOLERANCE) / scale
    rounded_upper = math.ceil(upper * scale - _ROUNDING_TOLERANCE) / scale
    return f"{ratio:.{decimals}f} [{rounded_lower:.{decimals}f}, {rounded_upper:.{decimals}f}]"
