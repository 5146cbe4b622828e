"""The argument `priors` of `sample_posterior`."""

import json

import numpy as np
import pymc as pm
import pytest

import ghmm_bayes as gb
from ghmm_bayes.bayes.builtin.user_priors import describe_user_prior
from tests.bayes.helpers import SHORT_RUN, sample_without_warning

X, _ = gb.Model([0, 1], 0.01).simulate(1000, seed=0)


def test_user_priors_are_in_data_units_and_determine_sign():
    priors = {"theta": pm.Normal.dist(-10, 0.01), "delta": pm.Uniform.dist(0.2, 0.3), "center": pm.Normal.dist(50, 5)}
    posterior = sample_without_warning(50 + 10 * X[:, 1], priors=priors).posterior
    assert posterior.theta.values.mean() == pytest.approx(-10, abs=0.02)
    assert 0.2 < posterior.delta.values.min() < posterior.delta.values.max() < 0.3
    assert posterior.center.values.mean() == pytest.approx(50, abs=2)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        pytest.param({"detla": pm.Beta.dist(1, 1)}, "did you mean 'delta'", id="misspelt name"),
        pytest.param({"snr": pm.Normal.dist(0, 1)}, r"support in \[0, inf\]", id="negative snr"),
        pytest.param({"snr": pm.HalfNormal.dist(1), "theta": pm.Normal.dist()}, "both theta and snr", id="conflict"),
        pytest.param({"snr": pm.Poisson.dist(2)}, "must be a continuous distribution", id="discrete"),
        pytest.param({"start": pm.Beta.dist(2, 2)}, "several traces", id="start of one trace"),
        pytest.param({"delta": 0.1}, "must be an unnamed distribution", id="number"),
        pytest.param({"delta": pm.HalfNormal.dist(1)}, r"support in \[0, 1\]", id="out of range"),
        pytest.param({"theta": pm.MvNormal.dist(np.zeros(3), np.eye(3))}, "shape", id="wrong channel count"),
    ],
)
def test_invalid_user_prior_is_rejected(priors, message):
    with pytest.raises(ValueError, match=message):
        gb.sample_posterior(X, standard=True, priors=priors)


def test_snr_prior_replaces_default_and_is_recorded():
    posterior = sample_without_warning(X, standard=True, priors={"snr": pm.Uniform.dist(2, 3)}, draws=200).posterior
    assert 2 < posterior.snr.values.min() < posterior.snr.values.max() < 2.1  # the true snr is 1
    np.testing.assert_allclose((posterior.theta**2).sum("channel"), posterior.snr)
    recorded_priors = json.loads(posterior.attrs["priors"])
    assert recorded_priors["snr"] == "Uniform(lower=2, upper=3)"
    assert recorded_priors["delta"] == "log-uniform on [0.0001, 0.5]"


def test_snr_prior_is_rejected_where_snr_is_not_quadratic():
    with pytest.raises(ValueError, match="requires Gaussian noise"):
        gb.sample_posterior(X, noise="student+white", priors={"snr": pm.LogNormal.dist(0, 1)})


def test_prior_on_delta_selects_labelling_under_sharp_jumps():
    true_model = gb.Model(3, (0.1, 0.01), ar=[0.5], jumps="sharp")  # the higher level is the common one
    priors = {"delta": pm.Beta.dist([10, 100], 1000)}  # up is rare, so +1 is the rare state
    idata = sample_without_warning(
        true_model.simulate(1000, seed=0)[0], noise="gaussian+sharp", priors=priors, **SHORT_RUN
    )
    theta = idata.posterior.theta.values
    assert abs(theta.mean() + 3) < 4 * theta.std() < 1
    assert gb.posterior_proba(idata, draws=20).mean() < 0.5


def test_prior_on_start_keeps_labelling_of_fit():
    lengths = [30] * 20
    X, _ = gb.Model(1.5, 0.04, start=0.9).simulate(600, seed=0, lengths=lengths)
    idata = sample_without_warning(X, lengths=lengths, priors={"start": pm.Beta.dist(2, 8)}, **SHORT_RUN)
    assert (idata.posterior.theta > 0).all()


@pytest.mark.parametrize(
    ("prior", "expected_text"),
    [
        pytest.param(pm.Gamma.dist(2.0, 4.0), "Gamma(alpha=2.0, scale=0.25)", id="converted parameter"),
        pytest.param(pm.Normal.dist([0.0, 1.0], 2.0), "Normal(mu=[0.0, 1.0], sigma=2.0)", id="vector"),
        pytest.param(pm.Truncated.dist(pm.Cauchy.dist(0, 1), lower=0), "Truncated", id="composite"),
    ],
)
def test_describe_user_prior_gives_values_of_parameters(prior, expected_text):
    assert describe_user_prior(prior).startswith(expected_text)
