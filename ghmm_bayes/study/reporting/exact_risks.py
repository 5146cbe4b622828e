"""The exact risks that a study reports beside its simulated ones."""

import contextlib
import functools
import math

from ghmm_bayes import theory
from ghmm_bayes.rules.defaults import compute_window_width
from ghmm_bayes.study.storage.metadata import MethodMetadata, format_exact_risk_key

# The number of ends of the sequence at which a window rule labels each of k observations by its own sign.
_EDGE_COUNTS = {"online_window": 1, "offline_window": 2, "offline_window_ungated": 2}

# A figure requests the risk of each reference method once for every method.
_compute_cached_risk = functools.lru_cache(maxsize=4096)(theory.exact_risk)


def compute_exact_risk(method: MethodMetadata, snr: float, delta: float, n: float = math.inf) -> float:
    """Return the exact classification risk of a method in the standard model.

    Parameters
    ----------
    method : MethodMetadata
    snr, delta : float
        ‖θ‖² and the flip probability.
    n : float, default infinity
        Sequence length. If it is finite, the risk of a window rule includes its edge effect: the observations at
        the edges have the risk of the sign rule, Φ(−√snr).

    Returns
    -------
    float
        NaN if the method has no exact risk at this `snr` and `delta`.
    """
    rule_name = method.builtin_name or ""
    options = dict(method.options)
    if rule_name == "hmmlearn":
        rule_name = "bayes_offline"
    elif rule_name == "offline_window" and not options.pop("gate", True):
        rule_name = "offline_window_ungated"

    if rule_name in theory.METHODS and options.keys() <= {"k"}:
        with contextlib.suppress(ValueError):  # raised outside the range in which exact risks are accurate
            interior_risk = _compute_cached_risk(rule_name, snr=snr, delta=delta, **options)
            window_width = options.get("k", compute_window_width(snr, delta))
            edge_fraction = min(_EDGE_COUNTS.get(rule_name, 0) * window_width / n, 1)
            return (1 - edge_fraction) * interior_risk + edge_fraction * math.erfc(math.sqrt(snr / 2)) / 2
    return method.exact_risks.get(format_exact_risk_key(snr, delta), math.nan)
