"""The hidden Markov model: its parameters, emission distributions, autoregression, observations and simulation."""

from ghmm_bayes.model.hmm import Model
from ghmm_bayes.model.validation import MAX_DELTA, MIN_DELTA, Chain

__all__ = ["MAX_DELTA", "MIN_DELTA", "Chain", "Model"]
