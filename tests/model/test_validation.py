import numpy as np
import pytest

import ghmm_bayes as gb


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param({"theta": [np.nan, 1]}, "theta must be finite", id="theta_nan"),
        pytest.param({"theta": []}, "non-empty", id="theta_empty"),
        pytest.param({"theta": "big"}, "real numbers", id="theta_text"),
        pytest.param({"theta": 1e200}, "overflows", id="theta_overflow"),
        pytest.param({"delta": 0}, "delta must lie", id="delta_0"),
        pytest.param({"delta": 1}, "delta must lie", id="delta_1"),
        pytest.param({"delta": (0.1, 1e-21)}, "delta must lie", id="down_too_small"),
        pytest.param({"delta": np.inf}, "delta must be finite", id="delta_infinite"),
        pytest.param({"delta": [0.1] * 3}, "pair", id="delta_triple"),
        pytest.param({"center": [0, 0, 0]}, "center has shape", id="center_shape"),
        pytest.param({"cov": [[1, 2], [2, 1]]}, "positive definite", id="cov_indefinite"),
        pytest.param({"cov": [[1, 0.5], [0, 1]]}, "symmetric", id="cov_asymmetric"),
        pytest.param({"cov": 0}, "positive", id="cov_0"),
        pytest.param({"start": 1.5}, "start", id="start_above_1"),
        pytest.param({"ar": [0.6, 0.5]}, "not stationary", id="ar_nonstationary"),
        pytest.param({"drift": [0.6, 0.6]}, "not stationary", id="drift_nonstationary"),
        pytest.param({"family": "poisson"}, "cannot be", id="negative_poisson_mean"),
        pytest.param({"family": "poisson", "center": 2, "cov": 3}, "takes no cov", id="poisson_cov"),
        pytest.param({"family": "bernoulli", "center": 1}, "cannot be", id="bernoulli_mean_above_1"),
        pytest.param({"family": "bernoulli", "tails": 3}, "takes no tails", id="bernoulli_tails"),
        pytest.param({"lattice": (0, 2)}, "only to discrete families", id="gaussian_lattice"),
        pytest.param({"hum": {"period": 3}}, "frequencies, cos, sin", id="hum_keys"),
    ],
)
def test_model_rejects_invalid_parameters(arguments, message):
    valid_arguments = {"theta": [1, 1], "delta": 0.1}
    with pytest.raises(ValueError, match=message):
        gb.Model(**(valid_arguments | arguments))
