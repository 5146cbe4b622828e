"""Estimation of the model from the data alone.

`api.fit` calls `standard_model` or `general_model`, and returns a `result.Fit`. The general model is fitted by `em`,
chosen by `selection` and checked by `diagnostics`. `spectral` has the block estimators of Kaddouri and Ndaoud, and
`streaming` labels observations as they arrive.
"""
