"""Support for a posterior from which chains or draws were selected, as by ``idata.sel``."""

import xarray as xr

from ghmm_bayes.bayes import storage


def restore_sample_dims(idata: xr.DataTree) -> xr.DataTree:
    """Return a shallow copy of `idata` that has the dimensions that a selection such as ``sel(chain=0)`` dropped."""
    if not storage.get_group(idata, storage.POSTERIOR):
        raise ValueError("idata has no posterior group; pass a result of sample_posterior or pm.sample")
    return idata.map_over_datasets(_restore_group_dims)


def _restore_group_dims(group: xr.Dataset) -> xr.Dataset:
    dropped_dims = [dim for dim in storage.SAMPLE_DIMS if dim in group.coords and dim not in group.dims]
    if not dropped_dims:
        return group
    return group.expand_dims(dropped_dims).transpose(*storage.SAMPLE_DIMS, ..., missing_dims="ignore")
