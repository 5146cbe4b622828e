"""Formatting of results for terminals and notebooks."""

import html
import math
import sys
import textwrap
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_LINE_WIDTH = 110
_ASCII_SPELLINGS = {
    "θ": "theta",
    "δ": "delta",
    "η": "eta",
    "−": "-",
    "‖": "|",
    "≤": "<=",
    "≥": ">=",
    "±": "+-",
    "·": "*",
    "²": "^2",
    "⁴": "^4",
    "†": "+",
    "…": "...",
    "×": "x",
    "µ": "u",
    "μ": "u",
}


class DisplayMixin:
    """Provides the text and HTML representations of a class that implements `build_sections`."""

    def build_sections(self) -> "list[str | pd.DataFrame]":
        """Return the paragraphs and tables that represent this object."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return format_sections(self.build_sections())

    def _repr_html_(self) -> str:
        return "".join(_format_html_section(section) for section in self.build_sections())


def format_sections(sections: "list[str | pd.DataFrame]") -> str:
    """Format paragraphs and tables as text that standard output can encode."""
    text = "\n".join(_format_text_section(section) for section in sections)
    return spell_out_symbols(text.strip("\n"))


def _format_text_section(section: "str | pd.DataFrame") -> str:
    if isinstance(section, str):
        return textwrap.fill(
            section, _LINE_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
    table = section.to_string(index=False, na_rep="", float_format=format_number)
    return f"\n{table}\n"


def _format_html_section(section: "str | pd.DataFrame") -> str:
    if isinstance(section, str):
        return f"<p>{html.escape(section)}</p>"
    return section.to_html(index=False, na_rep="", float_format=format_number, border=0)


def spell_out_symbols(text: str) -> str:
    """Replace the characters of `text` that standard output cannot encode, such as θ in a pipe on Windows.

    Mathematical symbols get an ASCII spelling, and other characters a backslash escape. The stream is not modified.
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    replacements = {
        ord(symbol): spelling for symbol, spelling in _ASCII_SPELLINGS.items() if not symbol.encode(encoding, "ignore")
    }
    return text.translate(replacements).encode(encoding, "backslashreplace").decode(encoding)


def format_number(value: float) -> str:
    """Format `value` to four significant digits, or as an integer with thousands separators from 1e4 to 1e10."""
    if 1e4 <= abs(value) < 1e10:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def format_with_error(value: float, standard_error: float) -> str:
    """Format `value` down to the second significant digit of `standard_error`. NaN gives an empty string."""
    if math.isnan(value):
        return ""
    if not 0 < standard_error < math.inf or not 0 < abs(value) < math.inf:
        return format_number(value)
    last_digit_exponent = math.floor(math.log10(standard_error)) - 1
    if last_digit_exponent >= -7:
        decimal_count = max(-last_digit_exponent, 0)
        return f"{value:.{decimal_count}f}"
    first_digit_exponent = math.floor(math.log10(abs(value)))
    decimal_count = min(max(first_digit_exponent - last_digit_exponent, 1), 15)
    return f"{value:.{decimal_count}e}"


def format_estimates(table: "pd.DataFrame") -> "pd.DataFrame":
    """Apply `format_with_error` to a table with the columns (name, estimate, standard error, lower, upper)."""
    formatted_rows = []
    for name, *values in table.itertuples(index=False):
        standard_error = values[1]
        formatted_rows.append([name, *(format_with_error(value, standard_error) for value in values)])
    return type(table)(formatted_rows, columns=table.columns)
