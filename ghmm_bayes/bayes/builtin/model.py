"""The built-in Bayesian model for one data set.

*Variables* are the values of the free PyMC variables, and *parameters* are those of `Model`, in the units of the data.
"""

import math

import numpy as np

from ghmm_bayes.bayes.builtin.graph import GraphData, get_model_graph
from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.bayes.builtin.hyperparameters import Hyperparameters
from ghmm_bayes.bayes.builtin.initialization import build_initial_region, move_inside_support
from ghmm_bayes.bayes.builtin.likelihood_data import build_likelihood_data
from ghmm_bayes.bayes.builtin.units import Units
from ghmm_bayes.bayes.builtin.user_priors import UserPriors
from ghmm_bayes.bayes.draws import ParameterArrays
from ghmm_bayes.bayes.nutpie_adapter import InitialRegion, SamplerOptions, SamplerOutput
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations


class BuiltInModel:
    """A cached `ModelGraph`, with the hyperparameters and the units of one data set.

    Parameters
    ----------
    structure : GraphStructure
    user_priors : mapping or None
        The argument `priors` of `sample_posterior`.
    initial_model : Model
        As `InitialFit.simplify` returns it. It defines the units of the default priors, and the chains start near it.
    n : int
        Number of observations.
    """

    def __init__(self, structure: GraphStructure, user_priors: UserPriors | None, initial_model: Model, n: int) -> None:
        self.structure = structure
        self.initial_model = initial_model
        self.graph = get_model_graph(structure, user_priors, initial_model.d)
        self.data = GraphData(
            Hyperparameters.from_model(initial_model, structure, n), Units.from_model(initial_model, structure)
        )

    def sample_posterior(self, observations: Observations, options: SamplerOptions) -> SamplerOutput:
        """Run NUTS on the `observations` of `InitialFit.simplify`, and return the variables and the statistics."""
        likelihood_data = build_likelihood_data(
            observations, self.initial_model, self.structure, self.data.units.origin
        )
        data = self.data._replace(likelihood=likelihood_data)
        if self.structure.noise.is_autoregressive:  # the coefficients are correlated with one another and with θ
            options = options._replace(adaptation="low_rank")
        initial_region = self._build_initial_region(self.initial_model, observations)
        return self.graph.compiled_model.sample(data.to_dict(), initial_region, options)

    def sample_prior(self, draw_count: int, rng: np.random.Generator) -> ParameterArrays:
        """Return (draw_count, ...) draws of the parameters from the prior."""
        return self.convert_to_parameters(self.graph.sample_prior(self.data, draw_count, rng))

    def convert_to_parameters(self, variables: ParameterArrays) -> ParameterArrays:
        """Convert (draw_count, ...) draws of the `variables` to draws of the parameters that the model has."""
        parameters = self.graph.compute_reported_parameters(self.data, variables)
        return {name: draws for name, draws in parameters.items() if draws.size}  # `ar` or `drift` may be empty

    def compute_log_priors(self, variables: ParameterArrays) -> ParameterArrays:
        """Return the (draw_count,) log prior density of each parameter, at draws of the `variables`."""
        return self.graph.compute_log_priors(self.data, variables)

    def describe_priors(self) -> dict[str, str]:
        """Return each prior in words, with the values of its hyperparameters."""
        hyperparameters = self.data.hyperparameters
        values = {**hyperparameters._asdict(), "min_delta": math.exp(hyperparameters.min_log_delta)}
        return {name: template.format(**values) for name, template in self.graph.parameters.descriptions.items()}

    def do_priors_favor_swapped_states(self, observations: Observations) -> bool:
        """Return whether a user's priors are larger at the initial model once its two states are exchanged.

        A prior on `start` does not count. It is a belief about the state that `fit` calls +1.
        """
        if not self.graph.user_priors:
            return False
        original_log_prior = self._compute_user_log_prior(self.initial_model, observations)
        return self._compute_user_log_prior(self.initial_model.swapped(), observations) > original_log_prior

    def _compute_user_log_prior(self, model: Model, observations: Observations) -> float:
        variables = self._build_initial_region(model, observations).midpoint
        log_priors = self.compute_log_priors({name: value[None] for name, value in variables.items()})
        return sum(log_priors[name].item() for name in self.graph.user_priors if name != "start")

    def _build_initial_region(self, model: Model, observations: Observations) -> InitialRegion:
        n = len(observations)
        start_model = move_inside_support(model, self.structure, n, len(observations.lengths))
        return build_initial_region(start_model, self.structure, n, list(self.graph.parameters.shapes))
