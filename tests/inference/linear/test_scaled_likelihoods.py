import mpmath as mp
import numpy as np

from ghmm_bayes.inference.linear.scaled_likelihoods import pack_likelihoods


@mp.workdps(40)
def test_pack_likelihoods_matches_high_precision_exponential():
    log_ratios = np.random.default_rng(0).choice([-1, 1], 2001) * np.geomspace(1e-18, 600, 2001)
    packed = log_ratios.copy()
    pack_likelihoods(packed)
    relative_errors = [
        abs(value * mp.exp(abs(log_ratio)) - np.sign(log_ratio))
        for value, log_ratio in zip(packed, log_ratios, strict=True)
    ]
    assert max(relative_errors) <= 2 * 2.0**-52
