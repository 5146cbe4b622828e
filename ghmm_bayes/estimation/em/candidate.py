"""`Candidate`: a model with its data and log-likelihood, as model selection compares them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ghmm_bayes.estimation.em.regression import get_lag_structure
from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.model import Model


class Candidate(NamedTuple):
    """A model of `data`. With the defaults, it is a starting point that has not been evaluated.

    Attributes
    ----------
    data : TrainingData
    model : Model
        Describes the transformed values, so it does not include the transform of `data`.
    log_likelihood : float
        Of the recorded values, so it includes ``data.log_jacobian``.
    converged : bool
    regularization_loss : float
        The log-likelihood that is lost by shrinking the correlations of ``model.cov``.
    """

    data: TrainingData
    model: Model
    log_likelihood: float = -math.inf
    converged: bool = False
    regularization_loss: float = 0.0

    @property
    def unregularized_log_likelihood(self) -> float:
        """The log-likelihood by which candidates are compared, since their covariances shrink by different amounts."""
        return self.log_likelihood + self.regularization_loss

    @property
    def noise_parameter_count(self) -> int:
        """Number of free parameters other than the centre, θ and the flip probabilities."""
        model = self.model
        count = model.emission.count_parameters()
        count += get_lag_structure(model).count_parameters(model.d)
        count += self.data.transform.count_parameters()
        if model.noise_structure.has_outliers:
            count += count_outlier_parameters(model.d)
        return count

    @property
    def penalized_log_likelihood(self) -> float:
        """−BIC/2, counting only the parameters of the noise. Higher is better."""
        return self.unregularized_log_likelihood - self.noise_parameter_count * self.data.bic_penalty


def count_outlier_parameters(d: int) -> int:
    """Return the number of parameters of `Outliers`: a probability per state, and a mean and an sd per channel."""
    return 2 + 2 * d


def select_by_bic(candidates: Iterable[Candidate]) -> Candidate:
    """Return the candidate with the best BIC, or the first of them in a tie."""
    return max(candidates, key=lambda candidate: candidate.penalized_log_likelihood)
