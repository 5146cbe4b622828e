"""``ghmm-bayes risk``: print exact risks, or the signal-to-noise ratios that target risks require."""

import itertools
import math

import pandas as pd

from ghmm_bayes import theory
from ghmm_bayes.utils.formatting import format_sections

_RISK_CAPTION = "These are long-sequence classification risks, which exclude the edge effects of the window rules."


def run_command(
    snr: list[float] | None, target: list[float] | None, delta: list[float], methods: list[str] | None
) -> None:
    """Print a table with a row for each combination of the arguments.

    Parameters
    ----------
    snr, target : list of float or None
        Exactly one is not None. `snr` requests the risks at these values, and `target` the snr for these risks.
    delta : list of float
        Flip probabilities.
    methods : list of str or None
        None selects all methods that have an exact risk.
    """
    if not delta:
        raise ValueError("--delta must have at least one number; got none")
    if snr:
        table = theory.risk_table(snr, delta, methods)
        width_columns = ["k", "best_k"]
        table[width_columns] = table[width_columns].astype("string").fillna("")
        column_note = "k is the Kaddouri-Ndaoud window width, and best_k the width that minimizes the risk."
    elif target:
        table = _tabulate_required_snr(target, delta, methods)
        column_note = "snr is empty where it lies outside the supported range."
    else:
        raise ValueError("--snr or --target must have at least one number; got none")
    print(format_sections([table, f"{_RISK_CAPTION} {column_note}"]))


def _tabulate_required_snr(risks: list[float], deltas: list[float], methods: list[str] | None) -> pd.DataFrame:
    rows = []
    for risk, delta, method in itertools.product(risks, deltas, methods or theory.METHODS):
        try:
            snr = theory.required_snr(method, risk=risk, delta=delta)
        except ValueError:
            # Invalid arguments already fail for the first method. A later default method may be unable to reach `risk`.
            if methods or method == theory.METHODS[0]:
                raise
            snr = math.nan
        rows.append({"risk": risk, "delta": delta, "method": method, "snr": snr})
    return pd.DataFrame(rows)
