"""Recognition of time and index columns, and selection of the one that determines the sampling times."""

import re
from typing import NamedTuple

import numpy as np

from ghmm_bayes.files.dates import (
    SECONDS_PER_DAY,
    convert_to_seconds,
    is_time_of_day,
    parse_date_strings,
    parse_digit_dates,
)
from ghmm_bayes.files.sampling_grid import count_uneven_steps
from ghmm_bayes.files.table import FileTable
from ghmm_bayes.utils.validation import FloatArray

_TIME_WORDS = {"t", "time", "times", "timestamp", "date", "datetime", "elapsed", "epoch", "year"}
_INDEX_WORDS = {"index", "idx", "frame", "row"}
_UNIT_SPELLINGS = {
    1e-9: ("ns", "nanosecond", "nanoseconds"),
    1e-6: ("us", "μs", "usec", "μsec", "microsecond", "microseconds"),
    1e-3: ("ms", "msec", "millis", "millisecond", "milliseconds"),
    1.0: ("s", "sec", "secs", "second", "seconds"),
    60.0: ("min", "mins", "minute", "minutes"),
    3600.0: ("h", "hr", "hour", "hours"),
}
_SECONDS_PER_UNIT = {spelling: seconds for seconds, spellings in _UNIT_SPELLINGS.items() for spelling in spellings}

_SECONDS_PER_MONTH = 2_629_746  # on average, in the Gregorian calendar
_MONTH_TOLERANCE = 0.2  # in months
_MIDNIGHT_TOLERANCE = 2.5  # in median steps

# Thresholds of `_is_nearly_monotone`. A "change" is a step that is not zero.
_EQUAL_STEP_TOLERANCE = 0.02  # relative
_MIN_CHANGE_COUNT = 8
_MIN_REGULAR_FRACTION = 0.75  # of changes in one direction, and of equal changes, if both are required
_MIN_MONOTONE_FRACTION = 0.95  # of changes in one direction, in a long column with unequal changes
_MAX_SHORT_CHANGE_COUNT = 40  # a column with more changes is long


class TimeColumn(NamedTuple):
    """A column of times or of row indices.

    Attributes
    ----------
    column : int
        Index of the column in its table.
    times : (row_count,) array
        NaN where the time is missing or cannot be parsed.
    unit : str or None
        "s", "year", a phrase for an unknown unit of time, or None if the column gives no sampling rate.
    is_confirmed : bool
        Whether the column is known to count time or observations. One that is merely monotone may count anything.
    is_time_of_day : bool
        Whether `times` are seconds since midnight.
    """

    column: int
    times: FloatArray
    unit: str | None
    is_confirmed: bool = True
    is_time_of_day: bool = False


def is_time_or_index_name(name: str) -> bool:
    """Return whether `name` denotes time or an index, and nothing else: "reaction time" and "T" may be signals."""
    words = set(_split_words(name))
    keywords = _TIME_WORDS | _INDEX_WORDS
    has_other_words = bool(words - keywords - _SECONDS_PER_UNIT.keys())
    return bool(words & keywords) and not has_other_words and name != "T"


def _split_words(name: str) -> list[str]:
    """Split `name` into case-folded words at punctuation and camel case. "milli-seconds" stays one word."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold()
    name = re.sub(r"(milli|micro|nano)[\W_]+", r"\1", name)
    return re.findall(r"[^\W_]+", name)


def _parse_time_unit(name: str) -> float | None:
    """Return the seconds per unit in "t (s)", "time_ms" or "t/s", but None for "speed (m/s)", "time (10 ms)" or "h"."""
    words = _split_words(name)
    if not words or len(name) < 2 or re.search(r"\d", name):
        return None
    *quantity_words, unit = words
    is_rate = "per" in quantity_words or ("/" in name and not set(quantity_words) <= _TIME_WORDS)
    return None if is_rate else _SECONDS_PER_UNIT.get(unit)


def parse_time_column(table: FileTable, column: int, is_user_selected: bool = False) -> TimeColumn | None:
    """Interpret a column as times or row indices.

    Parameters
    ----------
    table : FileTable
    column : int
        Index of the column.
    is_user_selected : bool, default False
        If True, any numeric column is accepted. Otherwise it must have a suitable name or be nearly monotone.

    Returns
    -------
    TimeColumn or None
        None if the column contains neither times nor indices.

    Raises
    ------
    ValueError
        If it is a time or index column with an invalid cell. The row of that cell may not be an observation at all.
    """
    match table.classify_column(column):
        case "date":
            return _parse_date_column(table, column)
        case "number":
            return _parse_numeric_column(table, column, is_user_selected)
    return None


def _parse_numeric_column(table: FileTable, column: int, is_user_selected: bool) -> TimeColumn | None:
    name = table.column_names[column]
    words = set(_split_words(name))
    seconds_per_unit = _parse_time_unit(name)
    times = table.parse_numbers(column)
    steps = np.diff(times[np.isfinite(times)])

    is_stored_index = column < table.index_column_count
    is_declared = is_user_selected or is_stored_index or is_time_or_index_name(name)
    has_time_hint = is_user_selected or bool(seconds_per_unit or words & _TIME_WORDS)
    if not (is_declared or _is_nearly_monotone(steps, has_time_hint)):
        return None
    table.check_parsed_values(column, times)
    if words & _INDEX_WORDS and not words & _TIME_WORDS:
        return TimeColumn(column, times, unit=None)
    if seconds_per_unit:
        return TimeColumn(column, times * seconds_per_unit, unit="s")

    is_row_counter = not len(steps) or np.median(steps) == 1 or (is_stored_index and not (steps % 1).any())
    measures_time = has_time_hint or (not name and not is_row_counter)
    unit = f"unit of {table.get_display_name(column)}" if measures_time else None
    is_confirmed = is_declared or has_time_hint or (column == 0 and not name)
    time_column = TimeColumn(column, times, unit, is_confirmed)
    if is_confirmed and "year" not in words and count_uneven_steps(times):
        return _reinterpret_as_digit_dates(time_column)
    return time_column


def _is_nearly_monotone(steps: FloatArray, has_time_hint: bool) -> bool:
    """Return whether `steps` keep to one direction as no two-state signal does, allowing for restarts and rounding."""
    changes = steps[steps != 0]
    min_change_count = 1 if has_time_hint else _MIN_CHANGE_COUNT
    if len(changes) < min_change_count:
        # A short signal can be monotone by chance, but is unlikely to have equal steps.
        return len(changes) > 1 and bool(np.allclose(steps, steps[0], rtol=_EQUAL_STEP_TOLERANCE, atol=0))

    monotone_fraction = max(np.mean(changes > 0), np.mean(changes < 0))
    equal_fraction = np.mean(np.isclose(changes, np.median(changes), rtol=_EQUAL_STEP_TOLERANCE, atol=0))
    if monotone_fraction == 1 or min(monotone_fraction, equal_fraction) >= _MIN_REGULAR_FRACTION:
        return True
    return bool(monotone_fraction >= _MIN_MONOTONE_FRACTION) and len(changes) > _MAX_SHORT_CHANGE_COUNT


def _reinterpret_as_digit_dates(time_column: TimeColumn) -> TimeColumn:
    """Parse the numbers as dates or times if that makes their steps more even: 0950 to 1000 is ten minutes."""
    candidates = [time_column]
    for seconds in parse_digit_dates(time_column.times):
        is_within_one_day = bool(seconds.max() < SECONDS_PER_DAY)
        candidates.append(_build_from_seconds(time_column.column, seconds)._replace(is_time_of_day=is_within_one_day))
    return min(candidates, key=lambda candidate: count_uneven_steps(candidate.times))


def _parse_date_column(table: FileTable, column: int) -> TimeColumn:
    """Parse dates, times of day or durations. All times are NaN if they have no unique interpretation."""
    if table.cells[column].dtype.kind in "mM":
        return _build_from_seconds(column, convert_to_seconds(table.cells[column]))
    strings = table.get_strings(column)
    present_strings = strings.drop_null()
    seconds = _select_interpretation(parse_date_strings(strings), len(present_strings))
    if seconds is None:
        return TimeColumn(column, np.full(len(strings), np.nan), unit="s")
    table.check_parsed_values(column, seconds)

    first_cell = present_strings[0].as_py()
    if re.fullmatch(r"\d+:\d\d", first_cell):  # either hours and minutes, or minutes and seconds
        return TimeColumn(column, seconds, unit=None, is_time_of_day=True)
    return _build_from_seconds(column, seconds)._replace(is_time_of_day=is_time_of_day(first_cell))


def _select_interpretation(interpretations: list[FloatArray], cell_count: int) -> FloatArray | None:
    """Return the interpretation with the fewest uneven steps, among those that parse most of `cell_count` cells.

    Returns None if there is none, or if two are tied and have different steps.
    """
    candidates = [seconds for seconds in interpretations if np.isfinite(seconds).sum() > cell_count / 2]
    if not candidates:
        return None
    uneven_counts = [count_uneven_steps(seconds) for seconds in candidates]
    best = [seconds for seconds, count in zip(candidates, uneven_counts, strict=True) if count == min(uneven_counts)]
    if not np.allclose(np.diff(best[0]), np.diff(best[-1]), equal_nan=True):
        return None
    return best[0]


def _build_from_seconds(column: int, seconds: FloatArray) -> TimeColumn:
    """Return a column in seconds, or in years if its times are a whole number of months apart."""
    months = np.unique(seconds[np.isfinite(seconds)]) / _SECONDS_PER_MONTH
    is_monthly = (
        len(months) > 1
        and np.abs(months - months.round()).max() < _MONTH_TOLERANCE
        and np.diff(months).min() > 1 - _MONTH_TOLERANCE
    )
    if is_monthly:
        return TimeColumn(column, (seconds / _SECONDS_PER_MONTH).round() / 12, unit="year")
    return TimeColumn(column, seconds, unit="s")


def select_time_column(candidates: list[TimeColumn]) -> TimeColumn:
    """Return the most informative of one or more `candidates`. A date and a time of day are combined into one."""
    dates = [candidate for candidate in candidates if _has_only_dates(candidate)]
    times_of_day = [candidate for candidate in candidates if candidate.is_time_of_day]
    if dates and times_of_day:
        return times_of_day[0]._replace(times=dates[0].times + times_of_day[0].times, unit="s")
    return max((_unwrap_midnight(candidate) for candidate in candidates), key=_rank_time_column)


def _has_only_dates(time_column: TimeColumn) -> bool:
    if time_column.unit != "s" or time_column.is_time_of_day:
        return False
    return not (time_column.times % SECONDS_PER_DAY).any()


def _unwrap_midnight(time_column: TimeColumn) -> TimeColumn:
    """Add a day to the later times wherever they go back by about one day, so that midnight is not a restart."""
    if time_column.unit != "s" and not time_column.is_time_of_day:
        return time_column
    steps = np.diff(time_column.times, prepend=np.nan)
    if not (steps > 0).any():
        return time_column
    tolerance = _MIDNIGHT_TOLERANCE * np.median(steps[steps > 0])
    is_midnight = (steps < 0) & (np.abs(steps + SECONDS_PER_DAY) <= tolerance)
    return time_column._replace(times=time_column.times + SECONDS_PER_DAY * np.cumsum(is_midnight))


def _rank_time_column(time_column: TimeColumn) -> tuple[int, ...]:
    """Return a sort key that is larger for a more informative column."""
    steps = np.diff(time_column.times)
    forward_count = int(np.sum(steps > 0))
    backward_count = int(np.sum(steps < 0))
    return (
        forward_count > 0,
        time_column.unit == "s",
        time_column.unit is not None,
        time_column.is_confirmed,
        -backward_count,  # among columns of hours, minutes and seconds, this prefers one that does not wrap around
        forward_count,
        count_uneven_steps(time_column.times),
    )
