"""Helpers shared by the tests of `ghmm_bayes.bayes`."""

import warnings

import xarray as xr

import ghmm_bayes as gb
from ghmm_bayes.bayes import storage

SHORT_RUN = {"draws": 250, "tune": 200, "chains": 2}  # arguments of `sample_posterior`
PYMC_SAMPLE_OPTIONS = {"progressbar": False, "cores": 1, "random_seed": 0}


def sample_without_warning(X, **options):
    """Run `sample_posterior` with seed 0, and suppress the warning about its diagnostics."""
    with warnings.catch_warnings(action="ignore", category=gb.PosteriorWarning):
        return gb.sample_posterior(X, seed=0, **options)


def build_posterior(**variables):
    """Return a DataTree whose posterior group has these variables, each a pair (dims, values)."""
    return xr.DataTree.from_dict({"posterior": storage.build_dataset(variables)})
