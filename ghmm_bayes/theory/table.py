"""A table of exact risks over a grid of parameters."""

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from ghmm_bayes.rules.defaults import compute_window_width
from ghmm_bayes.theory.methods import METHODS, WINDOW_METHODS, build_unique_names, check_method, get_reference_method
from ghmm_bayes.theory.optimization import best_width
from ghmm_bayes.theory.risk import compute_scalar_risk
from ghmm_bayes.theory.validation import check_supported_delta, check_supported_snr

if TYPE_CHECKING:
    import pandas as pd

    from ghmm_bayes.rules.families import Rule

_COLUMNS = ["snr", "delta", "method", "k", "risk", "reference", "ratio", "best_k", "best_risk"]


def risk_table(snr: ArrayLike, delta: ArrayLike, methods: Any = None) -> "pd.DataFrame":
    """Tabulate the exact risk for every combination of `snr`, `delta` and method.

    Parameters
    ----------
    snr, delta : float or sequence of float
        Within the range that `exact_risk` supports.
    methods : str, LinearRule, RecursiveRule or a sequence of them, optional
        As in `exact_risk`. The default is all of `METHODS`.

    Returns
    -------
    pandas.DataFrame
        One row per combination, with these columns:

        - ``snr``, ``delta``, ``method``: the combination.
        - ``k``: the default (Kaddouri–Ndaoud) window width.
        - ``risk``: the exact risk, at that width for a window rule.
        - ``reference``: "bayes_online" for an online method, and otherwise "bayes_offline".
        - ``ratio``: ``risk`` divided by the risk of ``reference``.
        - ``best_k``, ``best_risk``: the result of `best_width`, and the risk at that width.

        ``k``, ``best_k`` and ``best_risk`` are missing for a method without a window.
    """
    import pandas as pd  # slow to import, and not needed by `exact_risk`

    method_list = _parse_methods(methods)
    snr_values = check_supported_snr(snr).ravel().tolist()
    delta_values = check_supported_delta(delta).ravel().tolist()
    table_rows = []
    for snr_value, delta_value in itertools.product(snr_values, delta_values):
        table_rows += _build_table_rows(method_list, snr_value, delta_value)
    return pd.DataFrame(table_rows, columns=_COLUMNS).astype({"k": "Int64", "best_k": "Int64", "best_risk": float})


def _parse_methods(methods: Any) -> "list[str | Rule]":
    """Convert None, one method or an iterable of methods to a validated list."""
    if methods is None:
        return list(METHODS)
    is_single_method = isinstance(methods, str) or not isinstance(methods, Iterable)
    method_list = [methods] if is_single_method else list(methods)
    for method in method_list:
        check_method(method)
    return method_list


def _build_table_rows(methods: "list[str | Rule]", snr: float, delta: float) -> list[dict[str, Any]]:
    """Return one table row per method. Each Bayes risk is computed once."""
    references = [get_reference_method(method) for method in methods]
    risks = {method: compute_scalar_risk(method, snr, delta) for method in {*methods, *references}}
    table_rows = []
    for method, name, reference in zip(methods, build_unique_names(methods), references, strict=True):
        table_row = {
            "snr": snr,
            "delta": delta,
            "method": name,
            "risk": risks[method],
            "reference": reference,
            "ratio": risks[method] / risks[reference],
        }
        if method in WINDOW_METHODS:
            best_k = best_width(method, snr=snr, delta=delta)
            table_row["k"] = compute_window_width(snr, delta)
            table_row["best_k"] = best_k
            table_row["best_risk"] = compute_scalar_risk(method, snr, delta, best_k)
        table_rows.append(table_row)
    return table_rows
