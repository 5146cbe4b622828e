"""Which models share a compiled graph."""

import pytest

import ghmm_bayes as gb
from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure


def get_structure(theta=1, **noise_parameters):
    model = gb.Model(theta, 0.01, **noise_parameters)
    return GraphStructure.from_model(model, is_standard=False, has_two_states=True, trace_count=1)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param({"ar": [0.5]}, {"theta": [1, 2], "ar": [0.5, 0.1]}, id="channel and lag counts"),
        pytest.param({"tails": 4}, {"theta": [1, 2], "tails": 9, "power": 0.5}, id="power transform"),
        pytest.param({"ar": [0.5], "jumps": "sharp"}, {"ar": [0.5, 0.1], "jumps": "filtered"}, id="kind of jumps"),
        pytest.param({"ar": [0.5], "jumps": "sharp"}, {"drift": [0.3]}, id="lags or drift"),
    ],
)
def test_graph_structure_ignores_differences_that_only_change_data(first, second):
    assert get_structure(**first) == get_structure(**second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param({}, {"tails": 4}, id="tails"),
        pytest.param({"ar": [0.5]}, {"ar": [0.5], "jumps": "sharp"}, id="conditional or exact likelihood"),
        pytest.param({"theta": [1, 2]}, {"theta": [1, 2], "cov": [[2, 1], [1, 2]]}, id="correlations"),
    ],
)
def test_graph_structure_distinguishes_different_graphs(first, second):
    assert get_structure(**first) != get_structure(**second)
