"""The EM algorithm for a model with given noise components. Its entry point is `algorithm.run_em`."""
