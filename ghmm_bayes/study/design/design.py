"""`Design`: the validated specification of a study."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ghmm_bayes as gb
from ghmm_bayes.rules.families import Rule
from ghmm_bayes.study.design.methods import Method
from ghmm_bayes.study.design.metrics import Metric
from ghmm_bayes.study.design.scenario import Cell
from ghmm_bayes.study.storage.metadata import format_exact_risk_key
from ghmm_bayes.study.storage.schema import SCORE_EXPECTED


@dataclass(frozen=True)
class Design:
    """The specification of a study, in which every method runs on the same replicates of every cell.

    Attributes
    ----------
    title, generator, seed, timeout, precision, score
        The arguments of `compare`, with defaults filled in.
    cells : list of Cell
    methods : list of Method
        The reference methods (the denominators of the risk ratios) that the user did not list come first.
    metrics : list of Metric
    max_replicates : int
        Replicates per cell. Fewer are run if `precision` is reached, or if a method has its own limit.
    grid : dict
        The values of each setting that the cells share, as in a study file.
    cell_specs : list of dict, or None
        The values of each setting in each element of the user's ``cells``, if that was given.
    """

    title: str
    cells: list[Cell]
    methods: list[Method]
    metrics: list[Metric]
    generator: Callable[..., Any] | None
    max_replicates: int
    seed: int
    timeout: float | None
    precision: float | None
    score: str
    grid: dict[str, list[Any]]
    cell_specs: list[dict[str, list[Any]]] | None

    @property
    def uses_expected_loss(self) -> bool:
        """Whether labels are scored by their expected loss, which needs the true posterior and so no `generator`."""
        return self.score == SCORE_EXPECTED and not self.generator

    @property
    def bytes_per_replicate(self) -> int:
        """The approximate memory that one worker needs for the largest cell."""
        return max(8 * cell.scenario.n * (3 * cell.scenario.d + 6) for cell in self.cells)

    @functools.cached_property
    def exact_risks(self) -> dict[str, dict[str, float]]:
        """The exact risks of each `LinearRule` and `RecursiveRule`, by method name and `format_exact_risk_key`.

        They are stored with the results, because the code that is needed to compute them is not.
        """
        if self.generator:
            return {}
        snr_delta_pairs = dict.fromkeys((cell.scenario.snr, cell.scenario.delta) for cell in self.cells)
        rule_methods = [method for method in self.methods if isinstance(method.function, Rule)]
        risks: dict[str, dict[str, float]] = {method.name: {} for method in rule_methods}
        for method in rule_methods:
            rule: Any = method.function
            for snr, delta in snr_delta_pairs:
                # Either the rule has no exact risk in this cell, or it has a bug that its result rows will report.
                with contextlib.suppress(Exception):
                    risks[method.name][format_exact_risk_key(snr, delta)] = gb.exact_risk(rule, snr=snr, delta=delta)
        return risks

    def can_batch(self, method: Method) -> bool:
        """Return whether one call of `method` can label many replicates, which requires that no user code runs."""
        return method.supports_batching and not self.generator and all(metric.builtin_name for metric in self.metrics)
