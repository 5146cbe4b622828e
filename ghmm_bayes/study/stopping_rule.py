"""The number of replicates for each cell and method, and the sequential stopping rule for ``precision``.

The counts depend only on the values in the result rows, so they are the same for any number of workers, and whether or
not some result rows were cached.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ghmm_bayes.study.design.design import Design
from ghmm_bayes.study.design.methods import BAYES_REFERENCES, get_replicate_limit, select_reference
from ghmm_bayes.study.evaluation.intervals import CellScale, Losses, compare_losses, group_losses_by_method
from ghmm_bayes.study.storage.result_cache import CachedRows
from ghmm_bayes.study.storage.schema import LOSS_COLUMNS
from ghmm_bayes.utils.validation import IntArray

_INITIAL_REPLICATES = 32
# The standard error is underestimated until rare large losses have occurred, so stopping also requires these counts.
_MIN_DIFFERING_REPLICATES = 50
_MIN_ERROR_RUNS = 100
# Each step multiplies the replicate count by the estimated requirement times a margin, within these limits.
_GROWTH_MARGIN = 1.05
_MIN_GROWTH = 1.1
_MAX_GROWTH = 8
_GROWTH_WITHOUT_STANDARD_ERROR = 2


class ReplicatePlan:
    """The number of replicates to run for each cell and method. It grows as result rows become available.

    Attributes
    ----------
    target_counts : (cell_count, method_count) array of int
        The replicates to run. A reference method runs on at least as many as each method that is compared with it.
    noncausal_methods : set of int
        Indices of the methods that are declared online but failed the causality check. They get offline references.
    """

    def __init__(self, design: Design) -> None:
        self._design = design
        self._method_indices = {method.name: index for index, method in enumerate(design.methods)}
        self._limits = np.array([get_replicate_limit(method, design.max_replicates) for method in design.methods])

        initial_counts = np.minimum(self._limits, _INITIAL_REPLICATES) if design.precision else self._limits
        is_implicit = [method.is_implicit_reference for method in design.methods]
        # The replicates that each method needs for its own estimates, apart from its use as a reference.
        self._requested_counts = np.tile(np.where(is_implicit, 0, initial_counts), (len(design.cells), 1))
        self.noncausal_methods: set[int] = set()
        self.target_counts = self._compute_target_counts()

    def update(self, rows: CachedRows) -> bool:
        """Revise the plan from `rows`, which must cover `target_counts` completely. Return whether it changed."""
        looks_ahead = rows.measurements["looks_ahead"].to_numpy()
        noncausal_methods = set(rows.method_indices[looks_ahead].tolist())
        have_references_changed = noncausal_methods != self.noncausal_methods
        self.noncausal_methods = noncausal_methods
        if self._design.precision and not have_references_changed:
            for cell_index, losses in enumerate(_group_losses_by_cell(rows, self.target_counts)):
                self._increase_requested_counts(cell_index, losses, self._design.precision)

        previous_counts = self.target_counts
        self.target_counts = self._compute_target_counts()
        return have_references_changed or not np.array_equal(self.target_counts, previous_counts)

    def _increase_requested_counts(self, cell_index: int, losses: list[Losses], precision: float) -> None:
        """Apply the stopping rule in one cell, given the `losses` of each of the design's methods there."""
        scenario = self._design.cells[cell_index].scenario
        scale = CellScale(scenario.n, scenario.snr, scenario.delta)
        for method_index, count in enumerate(self._requested_counts[cell_index]):
            limit = self._limits[method_index]
            reference_index = self._select_reference_index(cell_index, method_index)
            if 0 < count < limit and method_index != reference_index:
                method_losses = losses[method_index].truncate(count)
                reference_losses = losses[reference_index].truncate(count)
                next_count = compute_next_replicate_count(method_losses, reference_losses, scale, precision)
                self._requested_counts[cell_index, method_index] = min(next_count, limit)

    def _compute_target_counts(self) -> IntArray:
        """Return the requested counts, with those of the references raised to cover the methods that use them."""
        methods = self._design.methods
        target_counts = self._requested_counts.copy()
        for cell_index, method_index in zip(*np.nonzero(self._requested_counts), strict=True):
            reference_index = self._select_reference_index(cell_index, method_index)
            supporting_indices = [reference_index]
            # Where the reference is from `rules.clustering`, the filter or smoother also runs, for comparison.
            bayes_index = self._method_indices[BAYES_REFERENCES[methods[reference_index].online]]
            if methods[bayes_index].is_implicit_reference:
                supporting_indices.append(bayes_index)
            requested_count = self._requested_counts[cell_index, method_index]
            for index in supporting_indices:
                target_counts[cell_index, index] = max(target_counts[cell_index, index], requested_count)
        return target_counts

    def _select_reference_index(self, cell_index: int, method_index: int) -> int:
        is_online = self._design.methods[method_index].online and method_index not in self.noncausal_methods
        return self._method_indices[select_reference(self._design.cells[cell_index].scenario, is_online)]


def compute_next_replicate_count(losses: Losses, reference_losses: Losses, scale: CellScale, precision: float) -> int:
    """Return the number of replicates at which to evaluate the stopping rule next.

    Parameters
    ----------
    losses, reference_losses : Losses
        Of a method and its reference, on the same replicates.
    scale : CellScale
    precision : float
        The target for the standard error of the ratio of their risks, relative to that ratio.

    Returns
    -------
    int
        The current number of replicates if the method may stop, and otherwise a larger number.
    """
    count = len(losses.counted)
    if np.isnan(losses.counted).all():  # the method always fails
        return count
    comparison = compare_losses(losses, reference_losses, scale, flip_count=0)

    target_error = precision * comparison.ratio.value
    growth_for_precision: float = _GROWTH_WITHOUT_STANDARD_ERROR
    if comparison.ratio.se > 0 and target_error > 0:
        growth_for_precision = (comparison.ratio.se / target_error) ** 2
    required_growth = max(
        growth_for_precision,
        _MIN_DIFFERING_REPLICATES / max(comparison.differing_count, 1),
        _MIN_ERROR_RUNS / max(comparison.error_run_count, 1),
    )
    if required_growth <= 1:
        return count
    growth = min(max(_GROWTH_MARGIN * required_growth, _MIN_GROWTH), _MAX_GROWTH)
    return math.ceil(count * growth)


def _group_losses_by_cell(rows: CachedRows, target_counts: IntArray) -> Iterator[list[Losses]]:
    """Yield the losses of every method in each cell."""
    cell_count, method_count = target_counts.shape
    loss_values = np.array([rows.measurements[name].to_numpy() for name in LOSS_COLUMNS])
    cell_offsets = np.searchsorted(rows.cell_indices, np.arange(cell_count + 1))
    for start, stop in itertools.pairwise(cell_offsets):
        cell_rows = slice(start, stop)
        yield group_losses_by_method(
            loss_values[:, cell_rows], rows.method_indices[cell_rows], rows.replicate_indices[cell_rows], method_count
        )
