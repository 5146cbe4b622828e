"""The vectorized convergence statistics, against ArviZ."""

import arviz as az
import numpy as np
import pytest
from scipy.signal import lfilter

from ghmm_bayes.bayes.convergence import compute_convergence_statistics


@pytest.mark.parametrize("shape", [(4, 500), (3, 101), (1, 200), (2, 9), (2, 4)], ids=str)
def test_convergence_statistics_match_arviz(shape):
    rng = np.random.default_rng(0)
    elements = [lfilter([1], [1, -coefficient], rng.normal(size=shape)) for coefficient in (-0.9, 0, 0.5, 0.95, 1)]
    elements.append(rng.poisson(2, shape).astype(float))  # ties
    elements.append(rng.normal(size=shape) * np.arange(1, shape[0] + 1)[:, None])  # only the folded R-hat is high
    expected = [
        [
            az.rhat(draws) if shape[0] > 1 else np.nan,
            az.ess(draws, method="bulk"),
            az.ess(draws, method="tail", prob=(0.05, 0.95)),
        ]
        for draws in elements
    ]
    statistics = compute_convergence_statistics(np.stack(elements, axis=2))
    np.testing.assert_allclose(np.transpose(statistics), expected, rtol=1e-6)
