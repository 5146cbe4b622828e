"""`diagnose`: convergence diagnostics of a posterior sample, and checks that the data identify θ and δ."""

from dataclasses import dataclass
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtri

from ghmm_bayes.bayes import storage
from ghmm_bayes.bayes.convergence import ConvergenceStatistics, compute_convergence_statistics
from ghmm_bayes.bayes.mode_symmetry import find_switched_elements
from ghmm_bayes.bayes.selections import restore_sample_dims
from ghmm_bayes.estimation.block_spectrum import compute_spectrum
from ghmm_bayes.utils.formatting import DisplayMixin
from ghmm_bayes.utils.validation import FloatArray

_MAX_R_HAT = 1.01
_MIN_ESS_PER_CHAIN = 100
_FALSE_ALARM_PROBABILITY = 0.01  # of the χ² quantiles that widen those two limits for a variable with many elements
_MIN_BFMI = 0.3
_MIN_Z_SCORE = 3  # posterior mean over posterior sd, for a quantity to count as nonzero
_MAX_LABEL_SWITCHED_FRACTION = 0.01
_MAX_AXIS_DRAW_COUNT = 500  # for the principal axis of θ, whose cost is cubic
_MIN_EXPECTED_FLIP_COUNT = 0.5
_MAX_LOG_DELTA_SD = 1.3
_TINY = 1e-300  # prevents a division by 0, or the logarithm of 0
_UNRESOLVED_SIGN_MESSAGE = (
    "The data do not distinguish theta from 0, so its sign is unresolved and the state probabilities are unreliable."
)


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(DisplayMixin):
    """The result of `diagnose`.

    Attributes
    ----------
    table : pandas.DataFrame
        For each variable, the largest ``r_hat`` and the smallest ``ess_bulk`` and ``ess_tail`` of its elements.
    r_hat, ess_bulk, ess_tail : float
        The worst values in `table`.
    divergences : int
        Number of divergent transitions in all chains.
    bfmi : float
        The smallest energy Bayesian fraction of missing information (E-BFMI) of a chain.
    sign_resolved : bool
        False if θ is close to 0 or the draws show label switching, so that the states are not identified.
    delta_informed : bool
        False if the prior alone determines δ, or one end of its interval.
    problems : tuple of str
        One message for each failed check.
    """

    table: pd.DataFrame
    r_hat: float
    ess_bulk: float
    ess_tail: float
    divergences: int
    bfmi: float
    sign_resolved: bool
    delta_informed: bool
    problems: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    @property
    def verdict(self) -> str:
        """The `problems` as one paragraph, or a statement that there are none."""
        return " ".join(self.problems) or "No problem found: the chains agree and mix well, and none diverged."

    def as_attributes(self) -> dict[str, Any]:
        """Return the summary statistics and the verdict, as numbers and strings that netCDF can store."""
        return storage.build_diagnosis_attributes(self)

    def build_sections(self) -> list[str | pd.DataFrame]:
        sampler_summary = f"{self.divergences} divergence(s); lowest E-BFMI {self.bfmi:.2f}."
        return [self.verdict, self.table.reset_index(), sampler_summary]


def diagnose(idata: xr.DataTree) -> Diagnosis:
    """Check the convergence of a posterior sample, and whether the data identify the sign of θ and the value of δ.

    Convergence requires R-hat ≤ 1.01, a bulk and a tail effective sample size of 100 per chain, no divergence, and
    E-BFMI ≥ 0.3. The first two limits are wider for a variable with many elements, whose worst element is more extreme
    by chance. Constant elements are ignored. Label switching is reported first, whatever the variables' names.

    The other two checks apply to variables named ``theta`` and ``delta``. For a result of `sample_posterior`, the
    verdict of the initial fit is also a problem if that fit is not trusted.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of `sample_posterior`, or of ``pm.sample`` on a custom model.

    Returns
    -------
    Diagnosis
    """
    idata = restore_sample_dims(idata)
    posterior = storage.get_group(idata, storage.POSTERIOR)
    chain_count = posterior.sizes["chain"]
    draws = {str(name): _select_varying_elements(variable) for name, variable in posterior.items()}
    statistics = {name: compute_convergence_statistics(variable_draws) for name, variable_draws in draws.items()}
    table = _tabulate_convergence(statistics)
    r_hat_failure, ess_failure = _find_convergence_failures(table, statistics, chain_count)
    divergences, bfmi = _summarize_sampler_statistics(storage.get_group(idata, storage.SAMPLE_STATS))

    is_theta_near_zero, is_theta_switched = _classify_theta_sign(posterior)
    switched_names = _find_switched_variables(draws, statistics) if r_hat_failure else []
    if is_theta_switched and not switched_names:
        switched_names = ["theta"]
    delta_problem = _find_delta_problem(posterior, storage.get_group(idata, storage.OBSERVED_DATA))
    failures = [failure for failure in (r_hat_failure, ess_failure) if failure]
    messages = [
        _format_label_switching(switched_names, failures) if switched_names else None,
        posterior.attrs.get(storage.FIT_WARNING_ATTRIBUTE),
        "R-hat is undefined for one chain: run at least two." if chain_count < 2 else None,
        _format_poor_mixing(failures) if failures and not switched_names else None,
        *_find_sampler_problems(divergences, bfmi),
        _UNRESOLVED_SIGN_MESSAGE if is_theta_near_zero else None,
        delta_problem,
    ]
    return Diagnosis(
        table=table,
        r_hat=float(table["r_hat"].max()),
        ess_bulk=float(table["ess_bulk"].min()),
        ess_tail=float(table["ess_tail"].min()),
        divergences=divergences,
        bfmi=bfmi,
        sign_resolved=not (is_theta_near_zero or switched_names),
        delta_informed=delta_problem is None,
        problems=tuple(message for message in messages if message),
    )


def _select_varying_elements(variable: xr.DataArray) -> FloatArray:
    """Return the (chain_count, draw_count, element_count) draws of the elements that are finite and not constant."""
    values = np.asarray(variable.transpose(*storage.SAMPLE_DIMS, ...).values, float)
    draws = values.reshape(*values.shape[:2], -1)
    minima = draws.min(axis=(0, 1))
    maxima = draws.max(axis=(0, 1))
    is_varying = (-np.inf < minima) & (minima < maxima) & (maxima < np.inf)
    return draws if is_varying.all() else draws[:, :, is_varying]


def _tabulate_convergence(statistics: dict[str, ConvergenceStatistics]) -> pd.DataFrame:
    """Return the worst R-hat and effective sample sizes of each variable, or NaN where they are undefined."""
    rows = {
        name: {
            "r_hat": np.fmax.reduce(r_hat, initial=np.nan),
            "ess_bulk": np.fmin.reduce(ess_bulk, initial=np.nan),
            "ess_tail": np.fmin.reduce(ess_tail, initial=np.nan),
        }
        for name, (r_hat, ess_bulk, ess_tail) in statistics.items()
    }
    return pd.DataFrame(rows).T.rename_axis("variable")


def _compute_limits(element_counts: FloatArray, chain_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the largest acceptable R-hat and the smallest acceptable ESS for variables with these `element_counts`.

    For m converged half-chains, the variance of their means is proportional to a χ² variable with m − 1 degrees of
    freedom. Let q₁ be its upper quantile for one element, divided by m − 1, and q its Bonferroni-corrected value. With
    an ESS of E per chain, R-hat is about 1 + q/E plus a constant. Its limit therefore rises by (q − q₁)/E at the
    smallest acceptable E. The estimated ESS falls as that variance rises, so its limit is multiplied by q₁/q.
    """
    degrees_of_freedom = 2 * chain_count - 1
    single_quantile = chdtri(degrees_of_freedom, _FALSE_ALARM_PROBABILITY) / degrees_of_freedom
    quantiles = chdtri(degrees_of_freedom, _FALSE_ALARM_PROBABILITY / element_counts) / degrees_of_freedom
    max_r_hats = _MAX_R_HAT + (quantiles - single_quantile) / _MIN_ESS_PER_CHAIN
    return max_r_hats, _MIN_ESS_PER_CHAIN * chain_count * single_quantile / quantiles


def _find_convergence_failures(
    table: pd.DataFrame, statistics: dict[str, ConvergenceStatistics], chain_count: int
) -> tuple[str | None, str | None]:
    """Return a description of the worst R-hat and one of the worst ESS that violate their limits, or None for each."""
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
    if ess.isna().all():
        return None, "the draws are constant, or too few for R-hat and the effective sample size"
    element_counts = np.array([max(len(variable_statistics.r_hat), 1) for variable_statistics in statistics.values()])
    max_r_hats, min_sizes = _compute_limits(element_counts, chain_count)
    high_r_hats = table["r_hat"][table["r_hat"] > max_r_hats]
    low_sizes = ess[ess < min_sizes]
    r_hat_failure = ess_failure = None
    if not high_r_hats.empty:
        r_hat_failure = f"R-hat is {high_r_hats.max():.3f} for {high_r_hats.idxmax()}"
    if not low_sizes.empty:
        ess_failure = f"the effective sample size is only {low_sizes.min():.0f} for {low_sizes.idxmin()}"
    return r_hat_failure, ess_failure


def _format_poor_mixing(failures: list[str]) -> str:
    return f"The chains have not converged ({'; '.join(failures)}): increase draws."


def _format_label_switching(names: list[str], failures: list[str]) -> str:
    message = (
        f"The draws show label switching: the two states are exchanged between modes of {', '.join(names)}. Use a "
        "prior that identifies the states, such as a positive theta or ordered means."
    )
    if failures:
        message += f" Until then {' and '.join(failures)}, and a longer run is not a remedy."
    return message


def _find_switched_variables(draws: dict[str, FloatArray], statistics: dict[str, ConvergenceStatistics]) -> list[str]:
    """Return the names of variables that show label switching. The arguments cover the same elements."""
    element_names = np.repeat(list(draws), [variable_draws.shape[2] for variable_draws in draws.values()])
    element_draws = np.concatenate(list(draws.values()), axis=2).reshape(-1, len(element_names))
    r_hats = np.concatenate([variable_statistics.r_hat for variable_statistics in statistics.values()])
    switched_indices = find_switched_elements(element_draws, int(np.nanargmax(r_hats)))
    return list(dict.fromkeys(element_names[switched_indices].tolist()))


def _summarize_sampler_statistics(statistics: xr.Dataset) -> tuple[int, float]:
    """Return the number of divergences and the smallest E-BFMI, which are 0 and NaN if they were not recorded."""
    divergences = int(statistics["diverging"].sum()) if "diverging" in statistics else 0
    if "energy" not in statistics:
        return divergences, np.nan
    energy = statistics["energy"].transpose(*storage.SAMPLE_DIMS).values
    return divergences, float(np.min(az.bfmi(energy)))


def _find_sampler_problems(divergences: int, bfmi: float) -> list[str]:
    """Return a message for each failed check. A `bfmi` of NaN passes."""
    problems = []
    if divergences:
        problems.append(f"{divergences} transition(s) diverged, so the draws may be biased: increase target_accept.")
    if bfmi < _MIN_BFMI:
        problems.append(f"E-BFMI is {bfmi:.2f}, so the chains explore the tails of the posterior poorly.")
    return problems


def _classify_theta_sign(posterior: xr.Dataset) -> tuple[bool, bool]:
    """Return whether the draws of θ are close to 0, and whether they are instead far from 0 with both signs."""
    if "theta" not in posterior:
        return False, False
    if "scale_ratio" in posterior:
        log_ratios = np.log(posterior["scale_ratio"].values)
        if abs(log_ratios.mean()) > _MIN_Z_SCORE * log_ratios.std():  # the noise scales identify the states
            return False, False
    theta = _select_varying_elements(posterior["theta"])
    if not theta.size:
        return False, False
    theta = theta.reshape(-1, theta.shape[2])
    channel_sds = np.abs(theta).std(axis=0)  # label switching inflates the sd of θ, but not that of |θ|
    standardized = theta / (channel_sds + _TINY)
    projections = standardized @ compute_spectrum(1, standardized[:: 1 + len(theta) // _MAX_AXIS_DRAW_COUNT]).direction
    magnitudes = np.abs(projections)
    if magnitudes.mean() < _MIN_Z_SCORE * magnitudes.std():
        return True, False
    positive_fraction = (projections > 0).mean()
    return False, bool(_MAX_LABEL_SWITCHED_FRACTION < positive_fraction < 1 - _MAX_LABEL_SWITCHED_FRACTION)


def _find_delta_problem(posterior: xr.Dataset, observed_data: xr.Dataset) -> str | None:
    """Return a message if the prior of δ, and not the data, determines its posterior."""
    if "delta" not in posterior:
        return None
    delta = storage.flatten_draws(posterior, ["delta"])["delta"]
    n = sum(len(variable) for variable in observed_data.values() if variable.ndim)
    if delta.ndim > 1:  # each observed variable may have its own δ
        n //= max(len(observed_data), 1)
    if n and n * np.median(delta, axis=0).min() < _MIN_EXPECTED_FLIP_COUNT:
        return (
            "The data show no flip, so they give only an upper limit for delta; below it, the prior determines delta."
        )
    if np.log(delta.clip(_TINY)).std(axis=0).max() > _MAX_LOG_DELTA_SD:
        return "The data carry little information about delta, so its prior determines it."
    return None
