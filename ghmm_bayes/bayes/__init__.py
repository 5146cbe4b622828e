"""Bayesian inference with PyMC: the built-in model, a distribution for custom models, and checks of a posterior."""
