"""The methods that have an exact risk: their names, and the Bayes rule that each is compared with."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ghmm_bayes.utils.validation import check_choice

if TYPE_CHECKING:
    from ghmm_bayes.rules.families import Rule

_REFERENCE_BY_METHOD = {
    "bayes_online": "bayes_online",
    "bayes_offline": "bayes_offline",
    "sign": "bayes_online",
    "online_window": "bayes_online",
    "online_barrier": "bayes_online",
    "offline_window": "bayes_offline",
    "offline_window_ungated": "bayes_offline",
    "centered_window": "bayes_offline",
    "offline_barrier": "bayes_offline",
}
METHODS = tuple(_REFERENCE_BY_METHOD)
WINDOW_METHODS = ("online_window", "offline_window", "offline_window_ungated", "centered_window")


def check_method(method: object) -> None:
    """Raise ValueError unless `method` is a name in `METHODS`, a `LinearRule` or a `RecursiveRule`."""
    if isinstance(method, str):
        check_choice("method", method, METHODS)
        return
    from ghmm_bayes.rules.families import Rule  # imports numba, which the built-in methods do not need

    if not isinstance(method, Rule):
        raise ValueError(
            f"method must be the name of a built-in method, a LinearRule or a RecursiveRule to have an exact risk; "
            f"got {method!r}"
        )


def get_method_name(method: "str | Rule") -> str:
    """Return the name of a built-in method or of a user-defined rule."""
    return method if isinstance(method, str) else method.name


def build_unique_names(methods: "Sequence[str | Rule]") -> list[str]:
    """Return the name of each of `methods`. A repeated name is numbered, as in "average (1)" and "average (2)"."""
    names = [get_method_name(method) for method in methods]
    total_counts = Counter(names)
    running_counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        running_counts[name] += 1
        unique_names.append(f"{name} ({running_counts[name]})" if total_counts[name] > 1 else name)
    return unique_names


def get_reference_method(method: "str | Rule") -> str:
    """Return "bayes_online" if `method` is online, and otherwise "bayes_offline"."""
    if isinstance(method, str):
        return _REFERENCE_BY_METHOD[method]
    return "bayes_online" if method.online else "bayes_offline"
