"""LaTeX tables of a summary. They need only booktabs, and are split to fit the page of a 10-point `article`."""

import itertools
import math
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence

import pandas as pd

from ghmm_bayes.study.reporting.tables import TextTable, build_tables

# Widths are in points.
_TEXT_WIDTH = 345
_COLUMN_GAP = 6
_MAX_ROW_LABEL_WIDTH = 110  # a longer label wraps
_WRAPPED_LINE_WIDTH = 0.7 * _MAX_ROW_LABEL_WIDTH  # assumed for counting the lines of a wrapped label
_MAX_LINES_PER_TABLE = 40
_HASHED_COLUMN_COUNT = 6  # the leading columns of a summary, which describe its cells and methods
_MAX_PENDING_FLOATS = 12  # LaTeX can defer only a limited number of floats

# Upper bounds on the widths of characters in 8-point Computer Modern.
_CHARACTER_WIDTHS = {
    r"[ijl.,:;\[\]]": 2.4,
    r"[frst()_ -]": 3.4,
    r"[0-9aceogz]": 4.26,
    r"[bdhknpquvxy]": 4.73,
    r"[mw=+<>]": 7.1,
}
_OTHER_CHARACTER_WIDTH = 9.5

_LONG_WORD_PATTERN = re.compile(r"\S{13,}")
_WORD_PIECE_PATTERN = re.compile(r"[^_(]{0,11}[_(]|.{1,11}")  # ends at "_" or "(" where possible
_BREAK_MARKER = "\0"  # not changed by escaping

_SYMBOL_COMMANDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
    "\r": " ",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "−": "$-$",
    "‖": r"$\|$",
    "²": "$^2$",
    "⁴": "$^4$",
    "·": r"$\cdot$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≈": r"$\approx$",
    "∞": r"$\infty$",
    "√": r"$\surd$",
    "ς": r"$\varsigma$",
}
_GREEK_COMMANDS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)


def _build_escape_table() -> dict[int, str]:
    """Return the `str.translate` table that converts plain text to LaTeX."""
    replacements = {character: f"\\{character}" for character in "&%$#_{}"}
    replacements.update(_SYMBOL_COMMANDS)
    for command in _GREEK_COMMANDS.split():
        case = "small" if command.islower() else "capital"
        letter_name = command.lower().replace("lambda", "lamda")  # Unicode's spelling
        replacements[unicodedata.lookup(f"greek {case} letter {letter_name}")] = f"$\\{command}$"
    return str.maketrans(replacements)


_ESCAPE_TABLE = _build_escape_table()


def format_latex_tables(summary: pd.DataFrame, columns: list[str], title: str) -> str:
    r"""Return LaTeX ``table`` environments for a summary.

    Parameters
    ----------
    summary : DataFrame
        From `build_summary`.
    columns : list of str
        The columns to tabulate: "risk", "ratio" or names of metrics.
    title : str
        The study's title. Each ``\label`` ends in a hash of it and of the cells, so that the tables of several studies
        can share a document.
    """
    study_key = repr((title, summary.iloc[:, :_HASHED_COLUMN_COUNT].to_numpy().tolist()))
    study_hash = f"{zlib.crc32(study_key.encode()):08x}"[:4]
    lines = []
    float_count = 0
    for column in columns:
        column_slug = re.sub("[^A-Za-z0-9]+", "-", column)
        page_tables = [part for table in build_tables(summary, column) for part in _split_to_fit_page(table)]
        for number, table in enumerate(page_tables, 1):
            lines += _format_table_environment(table, label=f"tab:{column_slug}-{number}-{study_hash}")
            float_count += 1
            if float_count % _MAX_PENDING_FLOATS == 0:
                lines += [r"\clearpage", ""]
    return "\n".join(lines)


def _split_to_fit_page(table: TextTable) -> Iterator[TextTable]:
    """Yield blocks of `table`, of nearly equal size, that each fit the width and height of a page."""
    entries = table.entries
    column_widths = [_estimate_column_width([heading, *entries[heading]]) for heading in entries]
    line_counts = [_count_row_lines(row_label, texts) for (_, row_label), *texts in entries.itertuples()]
    column_slices = _partition_evenly(column_widths, _TEXT_WIDTH - _compute_row_label_width(table))
    row_slices = _partition_evenly(line_counts, _MAX_LINES_PER_TABLE)

    caption = table.caption
    for row_slice, column_slice in itertools.product(row_slices, column_slices):
        yield table._replace(caption=caption, entries=entries.iloc[row_slice, column_slice])
        caption = f"{table.caption}, continued"


def _partition_evenly(sizes: Sequence[float], capacity: float) -> list[slice]:
    """Split `sizes` into the fewest slices of nearly equal length whose sums are each at most `capacity`."""
    for slice_count in range(1, len(sizes) + 1):
        offsets = [math.ceil(len(sizes) * index / slice_count) for index in range(slice_count + 1)]
        slices = [slice(start, stop) for start, stop in itertools.pairwise(offsets)]
        if all(sum(sizes[part]) <= capacity for part in slices):
            break
    return slices


def _format_table_environment(table: TextTable, label: str) -> list[str]:
    column_count = table.entries.shape[1]
    column_spec = f"@{{}}p{{{_compute_row_label_width(table):.0f}pt}}{'r' * column_count}@{{}}"
    body = []
    for group, group_entries in table.entries.groupby(level=0, sort=False):
        if group:
            body.append(r"\midrule")
            body.append(rf"\multicolumn{{{column_count + 1}}}{{@{{}}l}}{{\emph{{{group}}}}} \\")
        for (_, row_label), *texts in group_entries.itertuples():
            body.append(_format_row(row_label, texts))
    return [
        r"\begin{table}[htbp]",
        r"\centering\footnotesize",
        rf"\setlength{{\tabcolsep}}{{{_COLUMN_GAP / 2:g}pt}}",
        rf"\caption{{\raggedright {_escape_with_breaks(table.caption)}.}}",
        rf"\label{{{label}}}",
        rf"\begin{{tabular}}{{{column_spec}}}",
        r"\toprule",
        _format_row(table.axis_name, list(table.entries.columns)),
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        rf"\par\smallskip\raggedright {_escape_with_breaks(' '.join(table.notes))}",
        r"\end{table}",
        "",
    ]


def _format_row(row_label: str, texts: list[str]) -> str:
    if _needs_wrapping(row_label):
        formatted_label = rf"\raggedright {_escape_with_breaks(row_label)}"
    else:
        formatted_label = _escape(row_label)
    formatted_entries = [_format_entry(text) for text in texts]
    return " & ".join([formatted_label, *formatted_entries]) + r" \\"


def _format_entry(text: str) -> str:
    lines = [_escape(line).replace(r" $\pm$ ", r"\,$\pm$\,") for line in _split_entry(text)]
    if len(lines) == 1:
        return lines[0]
    return r"\begin{tabular}[t]{@{}r@{}}" + r"\\".join(lines) + r"\end{tabular}"


def _split_entry(text: str) -> list[str]:
    """Return the lines of an entry. An interval goes below its estimate, so that more columns fit."""
    return re.split(r" (?=\[)", text)


def _escape(text: str) -> str:
    return text.translate(_ESCAPE_TABLE)


def _escape_with_breaks(text: str) -> str:
    """Escape `text`, and allow line breaks inside its long words."""
    marked_text = _LONG_WORD_PATTERN.sub(lambda word: _BREAK_MARKER.join(_WORD_PIECE_PATTERN.findall(word[0])), text)
    return _escape(marked_text).replace(_BREAK_MARKER, r"\allowbreak{}")


def _needs_wrapping(row_label: str) -> bool:
    return _estimate_text_width(row_label) > _MAX_ROW_LABEL_WIDTH


def _count_row_lines(row_label: str, texts: list[str]) -> int:
    label_line_count = 1
    if _needs_wrapping(row_label):
        label_line_count = math.ceil(_estimate_text_width(row_label) / _WRAPPED_LINE_WIDTH)
    entry_line_count = max(len(_split_entry(text)) for text in texts)
    return max(label_line_count, entry_line_count)


def _compute_row_label_width(table: TextTable) -> float:
    row_labels = [table.axis_name, *table.entries.index.get_level_values(1)]
    widest = max(_estimate_text_width(row_label) for row_label in row_labels)
    return min(math.ceil(widest), _MAX_ROW_LABEL_WIDTH)


def _estimate_column_width(texts: list[str]) -> float:
    return max(_estimate_text_width(line) for text in texts for line in _split_entry(text)) + _COLUMN_GAP


def _estimate_text_width(text: str) -> float:
    """Return an upper bound on the width of `text` in points."""
    remaining_text = text.replace(" ± ", "±")
    width = 0.0
    for pattern, character_width in _CHARACTER_WIDTHS.items():
        remaining_text, character_count = re.subn(pattern, "", remaining_text)
        width += character_count * character_width
    return width + _OTHER_CHARACTER_WIDTH * len(remaining_text)
