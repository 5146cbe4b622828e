"""The units in which the built-in model's graph expresses a vector of d channels.

The *initial model* is the point estimate from `initial_fit`.

- *Data units* are those of `Model`.
- In *whitened units*, the noise covariance of the initial model is I. The default priors are stated in them.
- *Working units* are those of the likelihood. They are whitened, so that no gradient multiplies the data by a matrix,
  unless the correlations are sampled. They are then data units, in which each channel can have its own autoregression.
"""

from typing import Any, NamedTuple

import numpy as np

from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.model import Model
from ghmm_bayes.utils.validation import FloatArray

type ArrayOrTensor = Any  # a NumPy array, or the PyTensor variable that represents it in the graph


class Units(NamedTuple):
    """The arrays that convert between the units. The defaults are placeholders with the right number of axes."""

    origin: ArrayOrTensor = np.ones(1)  # (d,) subtracted from X: `Model.middle` of the initial model, or 0 if discrete
    noise_sd: ArrayOrTensor = np.ones(1)  # (d,) of the initial model
    # The (d, d) lower Cholesky factor of the initial model's covariance, and its inverse. Empty without correlations.
    noise_root: ArrayOrTensor = np.ones((1, 1))
    inverse_noise_root: ArrayOrTensor = np.ones((1, 1))
    log_noise_scale: ArrayOrTensor = np.ones(())  # half the log-determinant of that covariance

    @classmethod
    def from_model(cls, model: Model, structure: GraphStructure) -> Units:
        """Return the units that the initial `model` defines."""
        noise_root = np.empty((0, 0)) if structure.correlations == "none" else model.noise_root
        return cls(
            origin=np.zeros(model.d) if structure.noise.is_discrete else model.middle,
            noise_sd=np.sqrt(model.cov.diagonal() if model.cov.ndim == 2 else model.cov),
            noise_root=noise_root,
            inverse_noise_root=np.linalg.inv(noise_root),
            log_noise_scale=np.array(model.log_noise_scale),
        )

    def whiten(self, vector: ArrayOrTensor, structure: GraphStructure) -> ArrayOrTensor:
        """Convert a (d,) `vector` from data units to whitened units."""
        if structure.is_standard:
            return vector
        return vector / self.noise_sd if structure.correlations == "none" else self.inverse_noise_root @ vector

    def unwhiten(self, vector: ArrayOrTensor, structure: GraphStructure) -> ArrayOrTensor:
        """Convert a (d,) `vector` from whitened units to data units."""
        if structure.is_standard:
            return vector
        return vector * self.noise_sd if structure.correlations == "none" else self.noise_root @ vector


def convert_to_working_units(vectors: FloatArray, model: Model, structure: GraphStructure) -> FloatArray:
    """Convert (..., d) `vectors` from data units to the working units of the initial `model`."""
    return vectors if structure.is_standard or structure.correlations == "sampled" else model.whiten(vectors)
