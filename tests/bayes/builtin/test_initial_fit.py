"""What the sampler takes from the point estimate."""

import pytest

import ghmm_bayes as gb
from ghmm_bayes.bayes.builtin.initial_fit import fit_initial_model


def fit_with_defaults(X, noise=None, lengths=None):
    return fit_initial_model(
        X, standard=False, noise=noise, ar_order=None, lengths=lengths, two_states=True, priors=None
    )


def test_initial_fit_warns_if_other_type_of_jumps_is_not_rejected():
    # With so small a coefficient and so few flips, the two types of jumps have almost the same likelihood.
    X, _ = gb.Model(0.5, 0.002, ar=[0.2]).simulate(3000, seed=0)
    assert "do not reject the other type" in fit_with_defaults(X).warning
    assert fit_with_defaults(X, noise="gaussian+filtered").warning == ""


@pytest.mark.parametrize(("start", "expected"), [(0.5, False), (1, True)], ids=["both states", "common start"])
def test_initial_fit_counts_starts_as_events(start, expected):
    lengths = [40] * 100
    X, _ = gb.Model(2, 0.05, start=start).simulate(4000, seed=0, lengths=lengths)
    assert fit_with_defaults(X, noise="gaussian+white", lengths=lengths).has_few_events == expected
