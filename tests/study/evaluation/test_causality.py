import numpy as np
import pytest

import ghmm_bayes as gb
from tests.study.helpers import run_study

EXPECTED_REFERENCES = {
    "lag_1_smoother": "bayes_offline",
    "global_mean_subtracted": "bayes_offline",
    "noncausal_proba_only": "bayes_offline",
    "filter": "bayes_online",
    "nondeterministic_filter": "bayes_online",
}


@pytest.mark.parametrize("snr", [0.05, 6])
def test_noncausal_method_is_compared_as_offline(snr):
    @gb.method(online=True, oracle=True)
    def rule(X, model, variant, rng):
        if variant == "global_mean_subtracted":
            X = X - X.mean()
        elif variant == "nondeterministic_filter":
            X = X + np.random.default_rng().normal(size=X.shape) * (1 + rng.random())
        elif variant == "noncausal_proba_only":
            return {"labels": gb.online_barrier(X, model), "proba": gb.smooth_proba(X, model)}
        lag = 1 if variant == "lag_1_smoother" else 0
        return {"proba": gb.smooth_proba(X, model, lag=lag)}

    methods = [{"method": rule, "sweep": {"variant": list(EXPECTED_REFERENCES)}}]

    results = run_study(n=3000, snr=snr, delta=0.01, methods=methods, replicates=20)

    summary = results.summary.dropna(subset="variant").set_index("variant")
    assert summary.reference.to_dict() == EXPECTED_REFERENCES
    assert (summary.ratio >= 1).all()
    assert "rule(variant=lag_1_smoother) is not causal" in repr(results)
