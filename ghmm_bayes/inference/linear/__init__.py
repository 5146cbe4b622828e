"""Fast inference for linear models, whose log-likelihood ratios are linear in the observations."""
