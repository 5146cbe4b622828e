"""The HTML report of a study: one self-contained page, rendered from the template `report.html`."""

import base64
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from ghmm_bayes.study.reporting import headline, tables
from ghmm_bayes.study.reporting.notes import build_notes
from ghmm_bayes.study.reporting.study_file import FUNCTION_PLACEHOLDER, format_study_file
from ghmm_bayes.study.storage.metadata import StudyMetadata

_TEMPLATE_PATH = Path(__file__).with_name("report.html")
_MAX_MESSAGES = 30


def render_report(summary: pd.DataFrame, rows: pd.DataFrame, metadata: StudyMetadata, images: dict[str, bytes]) -> str:
    """Return the HTML of a study's report.

    Parameters
    ----------
    summary : DataFrame
        From `build_summary`.
    rows : DataFrame
        The result rows.
    metadata : StudyMetadata
    images : dict
        The contents of a PNG file for each figure's caption.
    """
    columns = tables.list_reported_columns(metadata)
    ratio_notes = build_notes(summary, ["ratio"])
    other_notes = build_notes(summary, [column for column in columns if column != "ratio"])
    messages = _count_messages(rows)
    template = jinja2.Template(_TEMPLATE_PATH.read_text(encoding="utf-8"), autoescape=True)
    return template.render(
        metadata=metadata,
        headlines=headline.build_headlines(summary, metadata),
        overview=headline.build_overview(summary),
        overview_notes=ratio_notes,
        images={caption: base64.b64encode(image).decode() for caption, image in images.items()},
        tables=[table for column in columns for table in tables.build_tables(summary, column)],
        table_notes=[note for note in other_notes if note not in ratio_notes],
        messages=messages.head(_MAX_MESSAGES),
        omitted_message_count=max(len(messages) - _MAX_MESSAGES, 0),
        study_files=[(format_study_file(study), study.versions) for study in metadata.component_studies],
        function_placeholder=FUNCTION_PLACEHOLDER,
    )


def _count_messages(rows: pd.DataFrame) -> pd.DataFrame:
    """Tabulate each method's distinct error and diagnostic messages, with their counts and first occurrences."""
    problem_rows = rows[(rows.error != "") | rows.flagged]
    problem_rows = problem_rows.assign(
        kind=np.where(problem_rows.error == "", "flagged", "failed"),
        message=problem_rows.error + problem_rows.diagnostics,
    )
    first_occurrence = {f"first {name}": (name, "first") for name in ("n", "d", "snr", "delta", "replicate")}
    messages = problem_rows.groupby(["kind", "method", "message"]).agg(count=("loss", "size"), **first_occurrence)
    return messages.reset_index().sort_values(["kind", "count"], ascending=[True, False])
