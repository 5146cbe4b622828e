"""Simulation-based calibration (Talts et al. 2018) of the standard model, or of a custom PyMC model."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom
from tqdm import tqdm

from ghmm_bayes.bayes import storage
from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.bayes.builtin.model import BuiltInModel
from ghmm_bayes.bayes.draws import ParameterArrays
from ghmm_bayes.bayes.nutpie_adapter import SamplerOptions
from ghmm_bayes.bayes.sampling import PosteriorWarning, sample_posterior
from ghmm_bayes.bayes.simulated_model import SimulatedModel
from ghmm_bayes.model import Model
from ghmm_bayes.utils.formatting import DisplayMixin
from ghmm_bayes.utils.validation import FloatArray, Seed, check_choice, check_integer

type _Simulator = Callable[[Any, int, np.random.Generator], FloatArray]
type _Experiment = tuple[ParameterArrays, ParameterArrays]  # the true values of one data set, and their thinned draws

_STANDARD_NAMES = ("delta", "snr")
_CHAIN_COUNT = 3
_DRAWS_PER_CHAIN = 330
_THINNING_STEP = 10
_THINNED_DRAW_COUNT = _CHAIN_COUNT * _DRAWS_PER_CHAIN // _THINNING_STEP
_CUSTOM_TUNING_STEPS = 400
_CUSTOM_TARGET_ACCEPT = 0.95  # some prior draws have few flips, and so a skewed posterior
_RANK_COUNT = _THINNED_DRAW_COUNT + 1
_SIGNIFICANCE_LEVEL = 0.01
_BAND_SIMULATION_COUNT = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(DisplayMixin):
    """The ranks of the true values among the posterior draws. They are uniform if the posterior is correct.

    Attributes
    ----------
    ranks : pandas.DataFrame
        One row per data set and one column per ranked element, with ranks from 0 to 99.
    """

    ranks: pd.DataFrame

    @property
    def ecdf(self) -> pd.DataFrame:
        """The empirical distribution function of each column of `ranks`, at the ranks 0 to 99."""
        return self.ranks.apply(_compute_rank_ecdf)

    @cached_property
    def band(self) -> FloatArray:
        """(2, 100) lower and upper limits of a simultaneous 99% confidence band for the `ecdf` of uniform ranks."""
        # At each rank, the cumulative count is binomial. Simulation finds the pointwise tail probability at which the
        # binomial quantiles have the required simultaneous coverage.
        dataset_count = len(self.ranks)
        uniform_cdf = np.arange(1, _RANK_COUNT + 1) / _RANK_COUNT
        rng = np.random.default_rng(0)
        rank_counts = rng.multinomial(dataset_count, np.full(_RANK_COUNT, 1 / _RANK_COUNT), _BAND_SIMULATION_COUNT)
        cumulative_counts = rank_counts.cumsum(axis=1)
        lower_tail_proba = binom.cdf(cumulative_counts, dataset_count, uniform_cdf)
        upper_tail_proba = binom.sf(cumulative_counts - 1, dataset_count, uniform_cdf)
        min_tail_proba = np.minimum(lower_tail_proba, upper_tail_proba).min(axis=1)
        pointwise_level = np.quantile(min_tail_proba, _SIGNIFICANCE_LEVEL)
        lower_counts = binom.ppf(pointwise_level, dataset_count, uniform_cdf)
        upper_counts = binom.isf(pointwise_level, dataset_count, uniform_cdf)
        return np.array([lower_counts, upper_counts]) / dataset_count

    @property
    def uniform(self) -> pd.Series:
        """For each column of `ranks`, whether its `ecdf` lies inside the `band`."""
        lower, upper = self.band
        return self.ecdf.apply(lambda ecdf: ecdf.between(lower, upper).all())

    def build_sections(self) -> list[str | pd.DataFrame]:
        sections: list[str | pd.DataFrame] = []
        for name, is_uniform in self.uniform.items():
            outcome = "stay inside" if is_uniform else "leave"
            sections.append(
                f"The ranks of {name} over {len(self.ranks)} data sets {outcome} the simultaneous "
                f"{1 - _SIGNIFICANCE_LEVEL:.0%} band of uniform ranks."
            )
        return sections


def _compute_rank_ecdf(ranks: pd.Series) -> pd.Series:
    return pd.Series(np.bincount(ranks, minlength=_RANK_COUNT).cumsum() / len(ranks))


def calibrate(
    n: int | None = None,
    d: int | None = None,
    *,
    model: Any = None,
    var_names: str | Sequence[str] | None = None,
    datasets: int = 500,
    priors: Mapping[str, Any] | None = None,
    simulate: _Simulator | None = None,
    seed: Seed = 0,
    progress: bool = False,
) -> Calibration:
    """Run simulation-based calibration of ``sample_posterior(X, standard=True)``, or of a custom PyMC model.

    For each data set, parameters are drawn from the prior, X is simulated from them, and their true values are ranked
    among the posterior draws. Pass either `n` or `model`.

    Parameters
    ----------
    n : int, optional
        Number of observations in each data set of the standard model.
    d : int, optional
        Number of channels of the standard model; by default 1.
    model : pymc.Model, optional
        A model with an observed `TwoStateHMM` variable, and with priors that can be sampled. The simulated data sets
        have the shape and the missing observations of its data. It is compiled once, and is not modified.
    var_names : str or sequence of str, optional
        The free or deterministic variables of `model` to rank, element by element. Without `model`, the choices are
        ``delta`` and ``snr``. The default has only quantities that label switching leaves unchanged:

        - the scalar ``delta`` or, if there is none, ``mean_delta(X)``, the mean of the flip probabilities of X;
        - the scalar ``snr`` or, if there is none, ``state_distance(X)``, the root mean square difference between the
          locations of the two states;
        - with `model`, ``log_likelihood(X)``, which depends on all parameters and on the data.
    datasets : int, default 500
        Number of simulated data sets.
    priors : dict, optional
        As in `sample_posterior`, for the standard model.
    simulate : callable, optional
        ``simulate(parameters, n, rng)`` returns the (n, d) data X. `parameters` is a `Model` or, with `model`, a dict
        of the values of its free variables. Data that violate the model show the effect of a misspecified likelihood.
    seed : int or numpy.random.Generator, default 0
    progress : bool, default False
        Show a progress bar.

    Returns
    -------
    Calibration
        `ghmm_bayes.plots.calibration` plots it.
    """
    datasets = check_integer("datasets", datasets)
    if isinstance(var_names, str):
        var_names = [var_names]
    if var_names is not None and not len(var_names):
        raise ValueError("var_names is empty; name at least one variable, or pass None")
    rng = np.random.default_rng(seed)
    if model is None:
        if n is None:
            raise ValueError("calibrate requires either n, for the standard model, or a PyMC model as model=")
        shape = check_integer("n", n), check_integer("d", 1 if d is None else d)
        experiments = _run_standard_experiments(shape, priors, var_names or _STANDARD_NAMES, simulate, datasets, rng)
    else:
        if not (n is None and d is None and priors is None):
            raise ValueError("n, d and priors cannot be combined with model, which determines them")
        experiments = _run_custom_experiments(SimulatedModel(model, var_names, rng), simulate, datasets, rng)

    [tie_rng] = rng.spawn(1)
    experiments_with_progress = tqdm(experiments, total=datasets, disable=not progress)
    ranks = [_rank_true_values(true_values, draws, tie_rng) for true_values, draws in experiments_with_progress]
    return Calibration(pd.DataFrame(ranks))


def _run_standard_experiments(
    shape: tuple[int, int],
    priors: Mapping[str, Any] | None,
    var_names: Sequence[str],
    simulate: _Simulator | None,
    dataset_count: int,
    rng: np.random.Generator,
) -> Iterator[_Experiment]:
    for name in var_names:
        check_choice("variable", name, _STANDARD_NAMES)
    n, d = shape
    placeholder_model = Model(np.zeros(d), 0.5)  # the priors of the standard model depend only on n and d
    bayesian_model = BuiltInModel(GraphStructure(is_standard=True), priors, placeholder_model, n)
    true_parameters = bayesian_model.sample_prior(dataset_count, rng)
    for index in range(dataset_count):
        true_model = Model(true_parameters["theta"][index], true_parameters["delta"][index])
        X = simulate(true_model, n, rng) if simulate else true_model.simulate(n, rng)[0]
        # A posterior that `diagnose` flags is still ranked, because selecting data sets would bias the ranks.
        with warnings.catch_warnings(action="ignore", category=PosteriorWarning):
            idata = sample_posterior(
                X, standard=True, priors=priors, draws=_DRAWS_PER_CHAIN, chains=_CHAIN_COUNT, seed=rng
            )
        draws = storage.flatten_draws(storage.get_group(idata, storage.POSTERIOR), var_names)
        true_values = {name: np.asarray(getattr(true_model, name)) for name in var_names}
        yield true_values, {name: draws[name][::_THINNING_STEP] for name in var_names}


def _run_custom_experiments(
    model: SimulatedModel, simulate: _Simulator | None, dataset_count: int, rng: np.random.Generator
) -> Iterator[_Experiment]:
    if simulate and len(model.missing_masks) > 1:
        raise ValueError(f"simulate requires one observed TwoStateHMM variable; model has {len(model.missing_masks)}")
    for _ in range(dataset_count):
        parameters, data = model.simulate_prior()
        for name, is_missing in model.missing_masks.items():
            if simulate:
                data[name] = _reshape_simulated_data(simulate(parameters, len(is_missing), rng), data[name].shape)
            data[name][is_missing] = np.nan

        options = SamplerOptions(
            draws=_DRAWS_PER_CHAIN,
            tune=_CUSTOM_TUNING_STEPS,
            chains=_CHAIN_COUNT,
            cores=None,
            target_accept=_CUSTOM_TARGET_ACCEPT,
            seed=int(rng.integers(2**63)),
            progress_bar=False,
        )
        draws = model.sample_posterior(data, options)
        draw_quantities = [
            model.compute_quantities({name: values[index] for name, values in draws.items()}, data)
            for index in _THINNING_STEP * np.arange(_THINNED_DRAW_COUNT)
        ]
        true_values = model.compute_quantities(parameters, data)
        yield true_values, {name: np.array([draw[name] for draw in draw_quantities]) for name in true_values}


def _reshape_simulated_data(X: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Return a copy of `X` with `shape`. One channel may be given as (n,) or as (n, 1)."""
    values = np.array(X, dtype=float, order="C")
    if values.shape[:1] != shape[:1] or values.size != np.prod(shape):
        raise ValueError(f"simulate must return an array of shape {shape}; got {values.shape}")
    return values.reshape(shape)


def _rank_true_values(true_values: ParameterArrays, draws: ParameterArrays, rng: np.random.Generator) -> dict[str, int]:
    """Return, for each element, the number of `draws` below its true value. Ties are broken at random."""
    ranks = {}
    for name, true_value in true_values.items():
        tie_counts = (draws[name] == true_value).sum(axis=0)
        variable_ranks = (draws[name] < true_value).sum(axis=0) + rng.integers(tie_counts + 1)
        for index, rank in np.ndenumerate(variable_ranks):
            ranks[f"{name}{list(index)}" if index else name] = int(rank)
    return ranks
