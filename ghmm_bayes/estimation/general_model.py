"""The default fit, in which the noise is unknown: screen the data, and dispatch on the number of channels."""

from dataclasses import replace

import numpy as np

from ghmm_bayes.estimation import screening
from ghmm_bayes.estimation.bias_correction import correct_general_fit
from ghmm_bayes.estimation.many_channels import fit_many_channels
from ghmm_bayes.estimation.model_estimate import ModelEstimate
from ghmm_bayes.estimation.noise_spec import NoiseSpec
from ghmm_bayes.estimation.selection.search import fit_few_channels
from ghmm_bayes.estimation.tap import MAX_LIKELIHOOD_CHANNELS
from ghmm_bayes.model.observations import Observations

_MIN_OBSERVATIONS_PER_CHANNEL = 3.5  # for maximum likelihood


def fit_general_model(observations: Observations, spec: NoiseSpec) -> ModelEstimate:
    """Estimate the state means, both flip probabilities and the noise.

    Parameters
    ----------
    observations : Observations
        In the units of the data, of any dtype.
    spec : NoiseSpec
        The noise components that are fixed. The others are selected from the data.

    Returns
    -------
    ModelEstimate
        If some columns are a time index or redundant, ``model.columns`` lists the others.
    """
    observations = observations.replace_values(np.asarray(observations.values, float))
    observed_values = observations.select_observed()
    usable_count = screening.count_usable_observations(observations, spec)
    screening.check_noise_is_estimable(observed_values, usable_count, spec.ar_order)

    columns = screening.find_signal_columns(observed_values)
    has_unused_columns = len(columns) < observations.d
    if has_unused_columns:  # the mask is not reused, because a NaN in an unused column no longer counts
        observations = Observations(observations.values[:, columns], observations.trace_offsets)

    # The classical model gets an outlier component only for observations that are outliers by any standard.
    if spec.is_classical and not screening.find_gross_outliers(observed_values).any():
        spec = replace(spec, has_outliers=False)

    if len(columns) > min(MAX_LIKELIHOOD_CHANNELS, usable_count / _MIN_OBSERVATIONS_PER_CHANNEL):
        estimate = fit_many_channels(observations, spec)
    else:
        estimate = correct_general_fit(observations, fit_few_channels(observations, spec))
    estimate = estimate._replace(has_selected_lags=not spec.has_fixed_lags)
    if has_unused_columns:
        return estimate._replace(model=replace(estimate.model, columns=tuple(columns)))
    return estimate
