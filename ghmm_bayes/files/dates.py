"""Conversion of dates, times of day and durations to seconds.

A format such as 01/02/2024 is ambiguous, so the parsers return a list of interpretations and the caller selects one.
Each interpretation is an array with the time of each cell in seconds, and NaN where the cell cannot be parsed.
"""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ghmm_bayes.utils.validation import FloatArray

SECONDS_PER_DAY = 86_400

# Each part is optional. The suffix is usually a time zone or a year.
_DATE_AND_TIME_PATTERN = (
    r"(?i)^(?P<date>.*?)[ T,_]*"
    r"(?:(?P<hour>\d+):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<am_pm>[AP]M)?(?P<suffix>.*))?$"
)
_ISO_SAMPLE_SIZE = 20  # cells that decide whether a column is in ISO 8601 format

_DIGIT_FORMATS = ("%H%M", "%H%M%S", "%Y%m", "%Y%j", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
_MAX_DIGIT_COUNT = 14  # of the longest of these formats
_DIGIT_SAMPLE_SIZE = 100  # values on which a format is tried before the whole column is parsed


def convert_to_seconds(times: pd.Series) -> FloatArray:
    """Return timestamps or durations as seconds since the start of the earliest day. NaT becomes NaN."""
    origin = times.min().floor("D") if times.count() else pd.NaT
    return (times - origin).dt.total_seconds().to_numpy(dtype=float, na_value=np.nan)


def is_time_of_day(cell: str) -> bool:
    """Return whether `cell` starts with a time such as 9:50, and so has no date."""
    return bool(re.match(r"\d+:\d\d", cell))


def parse_date_strings(strings: pa.Array) -> list[FloatArray]:
    """Parse a column of dates, times of day or durations.

    Parameters
    ----------
    strings : (row_count,) Arrow array of str
        Missing cells are null. The first cell that is not missing determines the type of the column.

    Returns
    -------
    list of (row_count,) arrays
        Seconds with the month first and with the day first, or a single array if the format is unambiguous.
    """
    cells = strings.to_pandas()
    first_cell = strings.drop_null()[0].as_py()
    if " day" in first_cell:  # 0 days 00:00:01.5
        return [_parse_durations(cells)]
    if re.fullmatch(r"\d+:\d\d[.,]\d+", first_cell):  # minutes and seconds, as in 1:05.5
        return [_parse_durations("0:" + cells)]

    cells = _convert_periods_to_months(cells, first_cell)
    iso_sample = _parse_iso_dates(cells.dropna()[:_ISO_SAMPLE_SIZE])
    if iso_sample.notna().mean() > 0.5:
        return [convert_to_seconds(_parse_iso_dates(cells))]
    return _parse_free_form_dates(strings, has_date=not is_time_of_day(first_cell))


def _parse_durations(cells: pd.Series) -> FloatArray:
    return convert_to_seconds(pd.to_timedelta(cells.str.replace(",", "."), errors="coerce"))


def _parse_iso_dates(cells: pd.Series) -> pd.Series:
    return pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")


def _convert_periods_to_months(cells: pd.Series, first_cell: str) -> pd.Series:
    """Rewrite quarters and months such as 1954q3 and 1954m9 as 1954-09, if `first_cell` has such a form."""
    period = re.fullmatch(r"\d{4}\W?([QqMm])\d\d?", first_cell)
    if not period:
        return cells
    months_per_period = 3 if period[1] in "Qq" else 1
    return cells.str.replace(r"\W?[QqMm](\d+)$", lambda match: f"-{months_per_period * int(match[1]):02}", regex=True)


def _parse_free_form_dates(strings: pa.Array, has_date: bool) -> list[FloatArray]:
    """Parse the times of day with Arrow, and only the distinct dates with the slow, lenient parser of pandas."""
    dates, hours, minutes, seconds, am_pm, suffixes = pc.extract_regex(strings, _DATE_AND_TIME_PATTERN).flatten()
    seconds_since_midnight = _compute_seconds_since_midnight(hours, minutes, seconds, am_pm)
    date_codes, midnights = pd.factorize(dates.to_pandas() + " 00:00 " + suffixes.to_pandas())
    if not has_date:
        is_date_empty = midnights.str.startswith(" ")[date_codes]
        return [np.where(is_date_empty, seconds_since_midnight, np.nan)]

    interpretations = []
    for is_day_first in (False, True):
        with warnings.catch_warnings(
            action="ignore"
        ):  # pandas warns about a date that is valid only in the other order
            timestamps = pd.to_datetime(midnights, format="mixed", dayfirst=is_day_first, utc=True, errors="coerce")
        interpretations.append(convert_to_seconds(pd.Series(timestamps))[date_codes] + seconds_since_midnight)
    return interpretations


def _compute_seconds_since_midnight(
    hours: pa.Array, minutes: pa.Array, seconds: pa.Array, am_pm: pa.Array
) -> FloatArray:
    """Combine the strings that `_DATE_AND_TIME_PATTERN` extracted."""
    hour_values = _parse_time_field(hours)
    half_days = np.asarray(pc.utf8_upper(am_pm.fill_null("")))
    hour_offsets = np.where(half_days == "PM", 12, 0)
    hour_values = np.where(half_days == "", hour_values, hour_values % 12 + hour_offsets)
    return 3600 * hour_values + 60 * _parse_time_field(minutes) + _parse_time_field(seconds)


def _parse_time_field(strings: pa.Array) -> FloatArray:
    """Convert hours, minutes or seconds to floats. An empty string is zero."""
    strings = pc.utf8_lpad(strings, 1, "0")
    return np.asarray(pc.replace_substring(strings, ",", ".").cast(pa.float64()))


def parse_digit_dates(values: FloatArray) -> list[FloatArray]:
    """Interpret the (row_count,) numbers `values` as dates or times without punctuation, such as 20240131 or 0950.

    Returns the (row_count,) seconds for each format in which every value is valid. The list may be empty.
    """
    if not ((values % 1 == 0) & (values < 10.0**_MAX_DIGIT_COUNT)).all():
        return []
    sample = values[:: 1 + len(values) // _DIGIT_SAMPLE_SIZE]
    interpretations = []
    for date_format in _DIGIT_FORMATS:
        if _parse_digits(sample, date_format).hasnans:
            continue
        timestamps = _parse_digits(values, date_format)
        if not timestamps.hasnans:
            interpretations.append(convert_to_seconds(timestamps))
    return interpretations


def _parse_digits(values: FloatArray, date_format: str) -> pd.Series:
    digit_count = len(pd.Timestamp(0).strftime(date_format))
    strings = pd.Series(values.astype(np.int64)).astype(str).str.zfill(digit_count)
    return pd.to_datetime(strings, format=date_format, errors="coerce")
