import numpy as np
import pytest

import ghmm_bayes as gb
from ghmm_bayes.metrics import compute_dwells, find_flip_indices, threshold_labels


def test_hamming_loss_minimizes_over_global_sign():
    assert gb.hamming_loss([1, 1, 1, -1], [-1, -1, -1, -1]) == 0.25


def test_hamming_loss_without_sign_change_counts_all_errors():
    assert gb.hamming_loss([1.0, 1, 1, -1], [-1, -1, -1, -1], up_to_sign=False) == 0.75


@pytest.mark.parametrize(
    "labels", [[0, 1], [1, np.nan], [1], [[1], [1]], [True, True]], ids=["zero", "nan", "length", "column", "boolean"]
)
def test_hamming_loss_rejects_invalid_labels(labels):
    with pytest.raises(ValueError, match="labels"):
        gb.hamming_loss(labels, [1, 1])


def test_threshold_labels_breaks_ties_upward_and_keeps_input():
    proba = np.array([0.2, 0.5, 0.9])
    assert threshold_labels(proba).tolist() == [-1, 1, 1]
    assert proba.tolist() == [0.2, 0.5, 0.9]


def test_trace_boundary_ends_dwell_but_is_not_flip():
    labels = np.array([1, -1, -1, 1, -1, -1])
    trace_offsets = np.array([0, 4, 6])
    assert find_flip_indices(labels, trace_offsets).tolist() == [1, 3]
    dwells = compute_dwells(labels, trace_offsets)
    assert dwells.start.tolist() == [0, 1, 3, 4]
    assert dwells.length.tolist() == [1, 2, 1, 2]
    assert dwells.is_complete.tolist() == [False, True, False, False]
