"""`Method`, a labelling function with a declaration of its inputs, and the decorator `method` that creates one."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ghmm_bayes.rules.families import Rule
from ghmm_bayes.study.design.scenario import Scenario
from ghmm_bayes.utils.validation import check_choice

# The reference methods, keyed by whether they are online. The filter and the smoother minimize the classification
# loss. The clusterers target the clustering loss, which is the error rate up to a global sign change of the labels.
# They are the references where that sign is uncertain.
BAYES_REFERENCES = {True: "bayes_online", False: "bayes_offline"}
CLUSTERER_REFERENCES = {True: "clusterer_online", False: "clusterer_offline"}


@dataclass(frozen=True, eq=False)
class Method:
    """A labelling function and its declaration, as returned by `method`. Calling it calls the function."""

    function: Callable[..., Any]
    name: str
    online: bool = False
    oracle: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)  # keyword arguments of every call
    max_replicates: int | None = None  # it runs on only this many of the study's first replicates
    builtin_name: str | None = None  # None for the user's own function
    takes_rng: bool = False
    supports_batching: bool = False  # it accepts `lengths`, needs only the projections ⟨Xᵢ, θ⟩, and is fast
    is_slow_to_load: bool = False  # its first call in a process spends seconds on imports and compilation
    is_implicit_reference: bool = False  # a reference that the user did not list; it runs only where it is needed
    sweep_name: str = ""  # the name that all members of its sweep share
    sweep: Mapping[str, list[Any]] = field(default_factory=dict)  # all values of each swept option

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **{**self.options, **options})

    @property
    def is_reference(self) -> bool:
        """Whether other methods may be compared with it. A reference always receives the true model."""
        return self.name in (BAYES_REFERENCES[self.online], CLUSTERER_REFERENCES[self.online])

    def arguments(self, X: Any, model: Any) -> tuple[Any, ...]:
        """Return the positional arguments of a call: ``(X, model)`` for an oracle, and ``(X,)`` otherwise."""
        return (X, model) if self.oracle else (X,)

    def check_call(self) -> None:
        """Raise ValueError if the function's signature does not accept the arguments that a study passes."""
        signature = get_signature(self.function)
        positional_names = self.arguments("X", "model")
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
            reserved_name = "lengths" if self.supports_batching else "rng"  # passed by the study itself
            keyword_names = list(signature.parameters)[len(positional_names) :]
            option_names = [name for name in keyword_names if name != reserved_name]
            for option in self.options:
                check_choice(f"option of {self.builtin_name or self.name}:", option, option_names)

        rng_argument = {"rng": None} if self.takes_rng else {}
        try:
            signature.bind(*positional_names, **self.options, **rng_argument)
        except TypeError as error:
            message = f"{self.name} cannot be called with ({', '.join(positional_names)}): {error}"
            if not self.oracle:
                message += "; only a function declared with @method(oracle=True) receives the model"
            raise ValueError(message) from None


def method(
    function: Callable[..., Any] | None = None,
    *,
    online: bool | None = None,
    oracle: bool | None = None,
    name: str | None = None,
) -> Any:
    """Declare a function as a method for `compare`.

    The function receives its own copy of X, of shape (n, d), and a seeded generator if it has a parameter `rng`. It
    returns n labels in {−1, +1}, or a dict with ``labels``, ``proba`` (the n probabilities P(ηᵢ = +1)) or both. The
    dict may also have the estimates ``theta``, ``norm`` and ``delta``, ``flagged`` (True for an unreliable fit) and
    ``diagnostics`` (text).

    Parameters
    ----------
    function : callable, optional
        Omit it to get a decorator.
    online : bool, default False
        Whether label i depends only on observations 1 to i. This selects the reference that the method is compared
        with, and the study checks it.
    oracle : bool, default False
        Whether the function receives the model as its second argument.
    name : str, optional
        By default the function's name.

    Returns
    -------
    Method, or a decorator that returns one

    Examples
    --------
    >>> @gb.method(online=True, oracle=True)
    ... def last_observation(X, model):
    ...     return 2 * (X @ model.theta >= 0) - 1
    """
    if function is None:
        return functools.partial(method, online=online, oracle=oracle, name=name)
    if not callable(function):
        raise ValueError(f"a method must be a function; got {function!r}. To name a method, pass name=")

    undeclared = _convert_to_method(function)
    declared = replace(
        undeclared,
        online=undeclared.online if online is None else online,
        oracle=undeclared.oracle if oracle is None else oracle,
        name=undeclared.name if name is None else name,
    )
    # Like functools.wraps, which cannot assign to a frozen dataclass.
    vars(declared).update(__doc__=declared.function.__doc__, __name__=declared.name)
    return declared


def _convert_to_method(function: Callable[..., Any]) -> Method:
    if isinstance(function, Method):
        return function
    if isinstance(function, functools.partial) and not function.args:
        wrapped = method(function.func)
        name = format_name_with_options(wrapped.name, function.keywords)
        return replace(wrapped, name=name, options={**wrapped.options, **function.keywords})
    if isinstance(function, Rule):
        return Method(function, function.name, online=function.online, oracle=True)
    return Method(function, get_function_name(function), takes_rng=has_rng_parameter(function))


def select_reference(scenario: Scenario, is_online: bool) -> str:
    """Return the name of the reference for an online or offline method: the best rule with the same observations."""
    references = CLUSTERER_REFERENCES if scenario.is_sign_uncertain else BAYES_REFERENCES
    return references[is_online]


def get_replicate_limit(limited_method: Method, study_limit: int) -> int:
    """Return the maximum number of replicates for a method in a study with at most `study_limit` replicates."""
    return min(limited_method.max_replicates or study_limit, study_limit)


def get_function_name(function: Callable[..., Any]) -> str:
    """Return the name of a function, a `functools.partial` or a callable object."""
    if isinstance(function, functools.partial):
        return format_name_with_options(get_function_name(function.func), function.keywords)
    return getattr(function, "__name__", type(function).__name__)


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`, even if its annotations use names that only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def has_rng_parameter(function: Callable[..., Any]) -> bool:
    """Return whether `function` has a parameter named ``rng``."""
    return "rng" in get_signature(function).parameters


def format_name_with_options(name: str, options: Mapping[str, Any]) -> str:
    """Return a name such as ``online_window(k=5)``. A method's name is stored, and is part of its random seed."""
    if not options:
        return name
    assignments = []
    for option, value in sorted(options.items()):
        displayed_value = get_function_name(value) if callable(value) else value
        assignments.append(f"{option}={displayed_value}")
    return f"{name}({', '.join(assignments)})"
