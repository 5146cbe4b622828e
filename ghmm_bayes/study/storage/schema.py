"""The literals that reach a study's stored files or its random seeds.

Changing one makes stored studies unreadable, or changes the numbers that a seed gives. The keys of the JSON metadata
are in `metadata.py`.

The columns of a result row are, in order: the cell's settings, `KEY_COLUMNS`, `MEASUREMENT_COLUMNS` and the metrics.
"""

import math
import numbers
from typing import Any

FORMAT_VERSION = 2
METADATA_KEY = b"ghmm_bayes"  # in a Parquet file's key-value metadata
REPLICATES_FILE_NAME = "replicates.parquet"
CACHE_DIRECTORY_NAME = "rows"

REQUIRED_SETTINGS = ("n", "d", "snr", "delta")
# These values give the standard model. A summary omits a setting that has its default in every cell.
SETTING_DEFAULTS: dict[str, Any] = {
    "tails": math.inf,
    "correlation": 0.0,
    "flip_ratio": 1.0,
    "told_snr_factor": 1.0,
    "told_delta_factor": 1.0,
    "told_angle": 0.0,
    "generator": "",
}

KEY_COLUMNS: dict[str, type] = {
    "seed": int,
    "data": str,  # digest of everything that determines the cell's data
    "fingerprint": str,  # digest of everything that determines the method's output, given the data
    "replicate": int,
    "method": str,
    "reference": str,
}
SCORE_COLUMNS: dict[str, type] = {
    "flips": int,
    "loss": float,
    "classification_loss": float,
    "expected_loss": float,
    "expected_online_loss": float,
}
# The three unbiased estimates of the clustering risk, in the order of the fields of `intervals.Losses`.
LOSS_COLUMNS = ["loss", "expected_loss", "expected_online_loss"]
# In the order of the fields of `method_output.Outcome`. Each maps to its value in a file that predates the column.
OUTCOME_DEFAULTS: dict[str, Any] = {
    "theta_error": math.nan,
    "norm_error": math.nan,
    "delta_error": math.nan,
    "status": "ok",
    "error": "",
    "flagged": False,
    "diagnostics": "",
    "looks_ahead": False,
    "r_hat": math.nan,
    "ess_bulk": math.nan,
    "divergences": math.nan,
}
MEASUREMENT_COLUMNS: dict[str, type] = {
    "seconds": float,
    **SCORE_COLUMNS,
    **{name: type(default) for name, default in OUTCOME_DEFAULTS.items()},
}

# Values of the column `status`.
STATUS_OK = "ok"
STATUS_FAILED = "failed"

# Values of the setting and summary column `score`. `evaluation/losses.py` defines the two losses.
SCORE_EXPECTED = "expected"
SCORE_COUNTED = "counted"

# Values of the summary column `caveat`.
CAVEAT_FEW_ERRORS = "too few errors or replicates"
CAVEAT_FEW_DIFFERENCES = "too few replicates differ from the reference"
CAVEAT_PRECISION_NOT_REACHED = "the replicates ran out before the precision was reached"

# Labels that `Scenario.compute_seed` hashes. A method's label is its name. The leading spaces are significant.
GENERATOR_SEED_LABEL = ""
POSTERIOR_PATHS_SEED_LABEL = " paths"
METRIC_SEED_LABEL_TEMPLATE = " the metric {name}"

# The text whose digest is the column `data`.
DATA_KEY_TEMPLATE = (
    "({scenario_key!r}, Told(snr_factor={snr_factor!r}, delta_factor={delta_factor!r}, angle={angle!r}), "
    "{seed!r}, {generator_fingerprint!r})"
)

# An estimate occupies up to four summary columns: its value, standard error, and lower and upper 95% limits.
ESTIMATE_SUFFIXES = ("", "_se", "_low", "_high")
_SUMMARY_ESTIMATES = (
    "risk",
    "ratio",
    "difference",
    "counted_risk",
    "classification_risk",
    "theta_error",
    "norm_error",
    "delta_error",
)
_OTHER_SUMMARY_COLUMNS = (
    "replicates",
    "failures",
    "exact_risk",
    "few_flips",
    "reference_is_bayes",
    "pairs",
    "study",
    "score",
    "differing",
    "disagrees",
    "caveat",
)
_RESERVED_COLUMNS = {
    *REQUIRED_SETTINGS,
    *SETTING_DEFAULTS,
    *KEY_COLUMNS,
    *MEASUREMENT_COLUMNS,
    *_OTHER_SUMMARY_COLUMNS,
    *(name + suffix for name in _SUMMARY_ESTIMATES for suffix in ESTIMATE_SUFFIXES),
}


def is_reserved_column(name: str) -> bool:
    """Return whether `name` is a built-in column of the result rows or of the summary."""
    return name in _RESERVED_COLUMNS


def unify_column_type(values: list[Any]) -> list[Any]:
    """Return `values` unchanged if they are all booleans or all numbers, and otherwise converted to strings."""
    are_booleans = [isinstance(value, bool) for value in values]
    if all(are_booleans):
        return values
    if not any(are_booleans) and all(isinstance(value, numbers.Real) for value in values):
        return values
    return [getattr(value, "__name__", None) or str(value) for value in values]
