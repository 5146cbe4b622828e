"""The one-screen result of a study: a few sentences and one table of ratios.

In every function, `summary` is the table from `build_summary`.
"""

from typing import Any, NamedTuple

import pandas as pd

from ghmm_bayes.study.reporting import facets, tables
from ghmm_bayes.study.reporting.notes import build_notes
from ghmm_bayes.study.storage.metadata import StudyMetadata
from ghmm_bayes.study.storage.schema import CAVEAT_FEW_ERRORS

_MAX_METHODS_PER_SENTENCE = 3
_MAX_TABLE_METHODS = 20
_MAX_TABLE_CELLS = 3
_MAX_FAILURE_MESSAGES = 3
# The sentences name custom methods and these: the window rules of Kaddouri–Ndaoud, and the best simple alternatives.
_FEATURED_METHODS = ("online_window", "offline_window", "online_barrier", "offline_barrier", "fit", "fit_online")


class Overview(NamedTuple):
    """A table of ratios that fits on one screen."""

    caption: str
    table: pd.DataFrame


def build_printed_sections(
    summary: pd.DataFrame, rows: pd.DataFrame, metadata: StudyMetadata
) -> list[str | pd.DataFrame]:
    """Return the paragraphs and tables that printing a `Results` shows. `rows` are its result rows."""
    sections: list[str | pd.DataFrame] = [*build_headlines(summary, metadata)]
    overview = build_overview(summary)
    if overview is None:
        risk_table = next(tables.build_tables(summary, "risk"))
        sections += [risk_table.caption, risk_table.to_frame(), *risk_table.notes]
    else:
        if sections:
            sections.append("")
        sections += [overview.caption, overview.table, *build_notes(summary, ["ratio"])]

    method_by_error = rows[rows.error != ""].groupby("error", sort=False).method.first()
    for error, method_name in method_by_error.drop_duplicates().head(_MAX_FAILURE_MESSAGES).items():
        sections.append(f"First failure of {method_name}: {error}")
    sections.append(f"The summary has each cell's {', '.join(['risk', *metadata.metric_names])} and ratio.")
    return sections


def build_headlines(summary: pd.DataFrame, metadata: StudyMetadata) -> list[str]:
    """Return one sentence for each category of method, with the range of ratios of its best featured methods."""
    compared_rows = _drop_references(summary)
    reliable_rows = _select_reliable_ratios(compared_rows)
    has_successes = (compared_rows.failures < compared_rows.replicates).any()
    if has_successes and reliable_rows.empty:
        return ["There were too few errors or replicates for a reliable ratio."]

    cell_counts = compared_rows.method.value_counts()
    headlines = []
    for category, rows in reliable_rows.groupby(facets.categorize_methods(reliable_rows, metadata), observed=True):
        best_name, *other_names = _select_featured_methods(rows, metadata)
        denominator = "the Bayes risk" if rows.reference_is_bayes.all() else "the reference's risk"
        best_range = _format_ratio_range(rows[rows.method == best_name], cell_counts[best_name])
        clauses = [f"{best_name} has {best_range} times {denominator}"]
        for name in other_names:
            clauses.append(f"{name} {_format_ratio_range(rows[rows.method == name], cell_counts[name])}")
        headlines.append(f"{str(category).capitalize()}: {'; '.join(clauses)}.")
    return headlines


def build_overview(summary: pd.DataFrame) -> Overview | None:
    """Tabulate the ratio in every cell if there are few, and otherwise in each method's best, median and worst cell.

    Returns None if only reference methods were run.
    """
    compared_rows = _drop_references(summary)
    if compared_rows.empty:
        return None
    cell_count = len(summary[facets.get_setting_names(summary)].drop_duplicates())
    if cell_count <= _MAX_TABLE_CELLS and compared_rows.method.nunique() <= _MAX_TABLE_METHODS:
        ratio_tables = list(tables.build_tables(summary, "ratio"))
        if len(ratio_tables) == 1:
            return Overview(ratio_tables[0].caption, ratio_tables[0].to_frame())

    modes = compared_rows.reference.map(facets.get_mode)
    rows_by_method = compared_rows.groupby([modes, "method"], sort=False)
    ranking = pd.DataFrame([_summarize_over_cells(mode, name, rows) for (mode, name), rows in rows_by_method])
    max_per_mode = _MAX_TABLE_METHODS if len(ranking) <= _MAX_TABLE_METHODS else _MAX_TABLE_METHODS // 2
    best_methods = ranking.sort_values("median_ratio").groupby("mode").head(max_per_mode)
    online_first = best_methods.sort_values("mode", ascending=False, kind="stable")
    entries = online_first.drop(columns="median_ratio").set_index(["mode", "label"])

    caption = f"{tables.format_caption(summary, 'ratio')} over {cell_count} {'cells' if cell_count > 1 else 'cell'}"
    if len(entries) < len(ranking):
        caption += f", for the best {len(entries)} of {len(ranking)} methods"
    return Overview(caption, tables.TextTable(caption, "", entries, []).to_frame())


def _summarize_over_cells(mode: Any, method_name: Any, rows: pd.DataFrame) -> dict[str, Any]:
    """Return one method's row of the overview. Unreliable ratios are used only if it has no others."""
    reliable_rows = _select_reliable_ratios(rows)
    label = method_name
    if 0 < len(reliable_rows) < len(rows):
        label = f"{method_name} ({len(reliable_rows)} of {len(rows)} cells)"
    ranked_rows = (rows if reliable_rows.empty else reliable_rows).sort_values("ratio").to_dict("records")
    median_row = ranked_rows[(len(ranked_rows) - 1) // 2]
    return {
        "mode": mode,
        "label": label,
        "median_ratio": median_row["ratio"],
        "best cell": tables.format_entry(ranked_rows[0], "ratio"),
        "median cell": tables.format_entry(median_row, "ratio"),
        "worst cell": tables.format_entry(ranked_rows[-1], "ratio"),
    }


def _drop_references(summary: pd.DataFrame) -> pd.DataFrame:
    return summary[summary.method != summary.reference]


def _select_reliable_ratios(summary: pd.DataFrame) -> pd.DataFrame:
    return summary[summary.ratio.notna() & (summary.caveat != CAVEAT_FEW_ERRORS)]


def _select_featured_methods(rows: pd.DataFrame, metadata: StudyMetadata) -> list[str]:
    """Return the custom and featured methods with the lowest median ratios; if there are none, the best of any."""
    methods = metadata.methods_by_name
    ranked_names = list(rows.groupby("method").ratio.median().sort_values(kind="stable").index)
    featured_names = [name for name in ranked_names if methods[name].builtin_name in (None, *_FEATURED_METHODS)]
    return (featured_names or ranked_names)[:_MAX_METHODS_PER_SENTENCE]


def _format_ratio_range(rows: pd.DataFrame, cell_count: int) -> str:
    """Return "lowest to highest" for the ratios in `rows`, which are the reliable ones among `cell_count` cells."""
    extreme_rows = [rows.loc[rows.ratio.idxmin()], rows.loc[rows.ratio.idxmax()]]
    # Show two significant digits of the excess over 1, unless the standard error is too large to support them.
    is_near_one = all(abs(row.ratio - 1) < 0.1 for row in extreme_rows)
    is_imprecise = any(row.ratio_se > 0.005 for row in extreme_rows)
    decimals = 3 if is_near_one and not is_imprecise else 2
    texts = [f"{row.ratio:,.{decimals if row.ratio < 10 else 0}f}" for row in extreme_rows]
    ratio_range = " to ".join(dict.fromkeys(texts))
    if len(rows) < cell_count:
        ratio_range += f" (in the {len(rows)} of {cell_count} cells with enough errors)"
    return ratio_range
