"""The built-in Bayesian model, which `sample_posterior` samples and `build_pymc_model` returns.

`initial_fit` selects the noise model by a point estimate, the *initial model*. `parameters` declares the priors, and
`likelihoods` builds the log-likelihood. `graph` combines the two into a PyMC model that is compiled once for each
`GraphStructure`, and `model` binds it to one data set.
"""
