"""The footnotes of a study's tables: definitions, the reference methods, and warnings about individual methods."""

import pandas as pd

from ghmm_bayes.study.design.scenario import MIN_EXPECTED_FLIPS, MIN_TOTAL_SIGNAL
from ghmm_bayes.study.evaluation.monte_carlo import MIN_DIFFERING_REPLICATES
from ghmm_bayes.study.storage import schema

_DEFINITIONS = {
    "risk": "Risk is the mean fraction of wrong labels, up to a global sign.",
    "delay": "Delay is the number of observations from a flip until the labels first show the new state.",
    "false_flips": "False flips are the flips of the labels, minus the true flips that they detect.",
    "brier": "The Brier score is n/a for a method that returns no probabilities.",
}


def build_notes(summary: pd.DataFrame, columns: list[str]) -> list[str]:
    """Return the footnotes for tables of a summary.

    Parameters
    ----------
    summary : DataFrame
        The rows of the summary that the tables show.
    columns : list of str
        The tabulated columns: "risk", "ratio" or names of metrics.

    Returns
    -------
    list of str
    """
    notes = [_DEFINITIONS[column] for column in columns if column in _DEFINITIONS]
    if columns != ["ratio"]:
        notes.append("± is one Monte Carlo standard error.")
    if "risk" in columns:
        notes += _describe_risks(summary)
    if "ratio" in columns:
        notes += _describe_references(summary)
        notes += _describe_caveats(summary)
    if summary.few_flips.any():
        notes.append(f"† marks fewer than {MIN_EXPECTED_FLIPS} expected flips per replicate.")
    return notes + _describe_method_problems(summary)


def _describe_risks(summary: pd.DataFrame) -> list[str]:
    notes = []
    if summary.exact_risk.notna().any():
        notes.append("Exact risks are long-sequence classification risks, without the window rules' edge effects.")
    if (summary.risk_se.isna() & summary.risk_high.notna()).any():
        notes.append("< marks a 95% upper limit, where errors were too few for a standard error.")
    return notes


def _describe_references(summary: pd.DataFrame) -> list[str]:
    is_clusterer = summary.reference.str.startswith("clusterer")
    denominator = "the reference's risk" if is_clusterer.all() else "the risk of bayes_online or bayes_offline"
    notes = [f"Ratios are to {denominator}, paired by replicate, with 95% intervals."]
    if is_clusterer.any():
        notes.append(
            f"Where nδ < {MIN_EXPECTED_FLIPS} or n·snr < {MIN_TOTAL_SIGNAL}(1 − δ)⁴, the references are "
            "clusterer_offline, the Bayes rule for clustering, and clusterer_online, the best known online rule."
        )

    uses_true_model = summary.reference_is_bayes | (summary.reference == "clusterer_online")
    if not uses_true_model.all():
        notes.append(
            "With a custom generator, or in results stored by version 0.1, the reference may assume a misspecified "
            "model. It is then not the Bayes rule, and a ratio can be below 1."
        )
    elif "tails" in summary or "correlation" in summary:
        notes.append("The references use the true tails and correlation; other oracles assume white Gaussian noise.")
    if any(name.startswith("told_") for name in summary):
        notes.append(
            "The references use the true θ and δ; other oracles use values misspecified by the told_ settings."
        )
    return notes


def _describe_caveats(summary: pd.DataFrame) -> list[str]:
    notes = []
    if (summary.caveat == schema.CAVEAT_FEW_DIFFERENCES).any():
        notes.append(
            f"Where fewer than {MIN_DIFFERING_REPLICATES} replicates differ from the reference, "
            "the interval is a Poisson bound."
        )
    if (summary.caveat == schema.CAVEAT_FEW_ERRORS).any():
        notes.append("? and n/a mark too few errors or replicates for an interval. Such a ratio is unreliable.")
    imprecise_count = (summary.caveat == schema.CAVEAT_PRECISION_NOT_REACHED).sum()
    if imprecise_count:
        notes.append(f"{imprecise_count} ratio(s) reached the replicate limit before the requested precision.")
    return notes


def _describe_method_problems(summary: pd.DataFrame) -> list[str]:
    notes = []
    flagged_counts = []
    for name, method_rows in summary.groupby("method", sort=False):
        replicate_count = method_rows.replicates.sum()
        failure_count = method_rows.failures.sum()
        flagged_count = method_rows.flagged.sum()
        if method_rows.looks_ahead.any():
            notes.append(
                f"{name} is not causal: its labels depend on later observations, so it is compared as offline."
            )
        if method_rows.disagrees.any():
            notes.append(
                f"{name}'s counted loss contradicts its expected loss, as if it used later observations or the true "
                "states; the counted loss is used there."
            )
        if failure_count:
            notes.append(f"{name} failed on {failure_count:,} of {replicate_count:,} replicates, which are excluded.")
        if flagged_count:
            flagged_counts.append(f"{name} {flagged_count:,} of {replicate_count:,}")
    if flagged_counts:
        notes.append(f"Fits flagged as unreliable, and included: {', '.join(flagged_counts)}.")
    return notes
