"""The results of a study: `Results` and `load_results`."""

import io
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ghmm_bayes.study.reporting import facets, headline, tables
from ghmm_bayes.study.reporting.latex import format_latex_tables
from ghmm_bayes.study.reporting.summary import build_summary, compute_paired_differences, find_swept_columns
from ghmm_bayes.study.storage import parquet
from ghmm_bayes.study.storage.metadata import StudyMetadata
from ghmm_bayes.study.storage.schema import REPLICATES_FILE_NAME
from ghmm_bayes.utils.atomic_write import archive_files, stage_files, write_csv, write_text
from ghmm_bayes.utils.formatting import DisplayMixin
from ghmm_bayes.utils.validation import check_choice

_MAX_SWEEP_FIGURES = 2


@dataclass(frozen=True, eq=False, repr=False)
class Results(DisplayMixin):
    """The results of a study, as returned by `compare`. docs/reference/study-results.md lists the columns.

    Attributes
    ----------
    replicates : pandas.DataFrame
        One row for each cell (combination of settings), replicate (simulated data set) and method.
    design : dict
        The grid or cells, methods, metrics, number of replicates and seed, with the library versions.
    """

    replicates: pd.DataFrame
    design: dict[str, Any]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each cell and method: its risk, and the paired ratio and difference to the reference's risk.

        The risk is the expected error rate. The reference is the best built-in rule that knows the true model.
        """
        return build_summary(self.replicates, self._metadata)

    def difference(self, first: str, second: str) -> pd.DataFrame:
        """Estimate the paired difference in risk between two methods.

        Parameters
        ----------
        first, second : str
            Names of methods. The difference is the risk of `first` minus the risk of `second`.

        Returns
        -------
        pandas.DataFrame
            One row for each cell: its settings, ``pairs`` (the number of replicates on which both methods succeeded),
            ``difference``, ``difference_se``, and the 95% limits ``difference_low`` and ``difference_high``.
        """
        metadata = self._metadata
        check_choice("method", first, metadata.methods_by_name)
        check_choice("method", second, metadata.methods_by_name)
        differences = compute_paired_differences(self.replicates, metadata.setting_names, first, second)
        omitted_settings = [name for name in metadata.setting_names if name not in self.summary]
        return differences.drop(columns=omitted_settings)

    def plot(self, value: str = "risk", ax: Any = None, *, x: str | None = None) -> Any:
        """Plot a column of `summary`, with 95% intervals. The axis of a ratio is logarithmic in its excess over 1.

        Parameters
        ----------
        value : str, default "risk"
            A column with a standard error, such as "ratio", "theta_error" or a metric.
        ax : matplotlib axes or array of axes, optional
            One for each panel. The settings other than `x` split the figure into panels; it shows at most 12.
        x : str, optional
            A setting or a swept option; by default snr, or the setting with the most values. Against an option,
            methods that do not sweep it are drawn as horizontal lines.

        Returns
        -------
        matplotlib axes, or an array of them if there are several panels
        """
        from ghmm_bayes.study.reporting.figures import plot_summary

        metadata = self._metadata
        plottable_columns = [name.removesuffix("_se") for name in self.summary if name.endswith("_se")]
        check_choice("value", value, plottable_columns)
        if x is None:
            x = facets.select_main_axis(self.summary)
        check_choice("x", x, [*facets.get_setting_names(self.summary), *find_swept_columns(metadata)])
        return plot_summary(self.summary, metadata, value, x, ax)

    def to_latex(self, value: str | None = None) -> str:
        r"""Format the summary as LaTeX tables.

        Parameters
        ----------
        value : str, optional
            "risk", "ratio" or the name of a metric. By default all of them.

        Returns
        -------
        str
            ``table`` environments, which need ``\usepackage{booktabs}``.
        """
        metadata = self._metadata
        columns = tables.list_reported_columns(metadata)
        if value:
            check_choice("value", value, columns)
            columns = [value]
        return format_latex_tables(self.summary, columns, metadata.title)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write replicates.parquet, summary.csv, tables.tex, the figures as PNG and PDF, and report.html.

        Parameters
        ----------
        folder : path
            The output directory. If it has such files from another study, they move to ``earlier/NNN`` inside it.
        """
        from ghmm_bayes.study.reporting.html_report import render_report

        output_directory = Path(folder)
        metadata = self._metadata
        with stage_files(output_directory, marker_name=REPLICATES_FILE_NAME) as staging_directory:
            rows = pa.Table.from_pandas(self.replicates, preserve_index=False)
            parquet.write_result_file(staging_directory / REPLICATES_FILE_NAME, rows, metadata)
            write_csv(staging_directory / "summary.csv", self.summary)
            write_text(staging_directory / "tables.tex", self.to_latex())
            images = self._save_figures(staging_directory)
            report = render_report(self.summary, self.replicates, metadata, images)
            write_text(staging_directory / "report.html", report)
            if not _contains_study(output_directory, metadata):
                archive_files(output_directory, [path.name for path in staging_directory.iterdir()])

    def build_sections(self) -> list[str | pd.DataFrame]:
        return headline.build_printed_sections(self.summary, self.replicates, self._metadata)

    @property
    def _metadata(self) -> StudyMetadata:
        return StudyMetadata.from_json(self.design)

    def _save_figures(self, directory: Path) -> dict[str, bytes]:
        """Write the risk and ratio figures to `directory`, and return the PNG of every report figure by caption."""
        metadata = self._metadata
        images = {}
        for column in tables.list_reported_columns(metadata):
            paths = [directory / f"{column}.png", directory / f"{column}.pdf"] if column in ("risk", "ratio") else []
            images[tables.CAPTIONS.get(column, column)] = _render_png(self.plot(column), paths)
        for swept_column in list(find_swept_columns(metadata))[:_MAX_SWEEP_FIGURES]:
            images[f"Ratio against {swept_column}"] = _render_png(self.plot("ratio", x=swept_column), [])
        return images


def load_results(folder: str | os.PathLike[str]) -> Results:
    """Load the results of a stored study.

    Parameters
    ----------
    folder : path
        A directory that was passed to `compare` as `out`, or to `Results.save`.

    Returns
    -------
    Results
        Those of the last study that finished there.
    """
    rows, metadata = parquet.read_result_file(Path(folder) / REPLICATES_FILE_NAME)
    return Results(rows.to_pandas(), metadata.to_json())


def _render_png(axes: Any, paths: list[Path]) -> bytes:
    """Return the figure of `axes` as a PNG, also write it to each of `paths`, and close it."""
    from ghmm_bayes.plots.style import save_figure

    buffer = io.BytesIO()
    save_figure(np.ravel(axes)[0].figure, buffer, *paths)
    return buffer.getvalue()


def _contains_study(output_directory: Path, metadata: StudyMetadata) -> bool:
    """Return whether the study that is saved in `output_directory` has the same design as `metadata`."""
    try:
        saved_metadata = parquet.read_result_file(output_directory / REPLICATES_FILE_NAME).metadata
    except ValueError, OSError:
        return False
    return replace(saved_metadata, imports={}) == replace(metadata, imports={})
