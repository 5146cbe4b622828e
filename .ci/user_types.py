"""The types that a user of the wheel sees. Under ``mypy --strict``, an unused ``type: ignore`` is an error."""

from typing import assert_type

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import ghmm_bayes as gb

model = gb.Model(1, 0.01)
X, eta = model.simulate(1e3, seed=np.int64(0))
gb.online_window(X, model, k=np.int64(3))
assert_type(gb.fit(X).labels, NDArray[np.int64])
assert_type(gb.fit(X), gb.Fit)
assert_type(gb.sample_posterior(X), xr.DataTree)
assert_type(gb.read_recording("a.csv"), gb.Recording)
assert_type(gb.compare(snr=[1, 2]), gb.Results)
assert_type(gb.theory.exact_risk("sign", snr=1, delta=0.1), float)

gb.fitt(X)  # type: ignore[attr-defined]
gb.fit(X, standrad=True)  # type: ignore[call-arg]
gb.fit(X).labels_of  # type: ignore[attr-defined]  # noqa: B018
gb.plots.tracee(X)  # type: ignore[attr-defined]
