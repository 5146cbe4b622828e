"""The peer of `gb.compare`: a simulation study written as a loop of vectorized NumPy and hmmlearn calls.

The loop counts the wrong labels in each replicate. Labels are boolean arrays here, in which True means state +1.
study_benchmarks.py times it.
"""

import numpy as np
from hmmlearn import _hmmc

import ghmm_bayes as gb
from ghmm_bayes.estimation.hmmlearn_adapter import build_gaussian_hmm
from ghmm_bayes.rules.defaults import compute_window_width


def estimate_window_risks(n, d, snr_values, delta, replicate_count):
    """Estimate the risks of the Bayes rules and the window rules from `replicate_count` data sets of shape (n, d).

    Returns
    -------
    (4 * len(snr_values),) array
        For each snr, the mean losses of bayes_online, bayes_offline, online_window and offline_window. This is the
        order of the rows in the summary of `gb.compare`.
    """
    rng = np.random.default_rng(0)
    direction = np.full(d, d**-0.5)
    risks = []
    for snr in snr_values:
        theta_norm = np.sqrt(snr)
        width = compute_window_width(snr, delta)
        hmm = build_gaussian_hmm(np.array([theta_norm]), (delta, delta, 0.5))
        losses = []
        for _ in range(replicate_count):
            eta = _simulate_states(n, delta, rng)
            projections = (np.outer(eta, theta_norm * direction) + rng.standard_normal((n, d))) @ direction
            online_window_labels, offline_window_labels = _label_with_windows(projections, width)
            labels_of_rules = [
                _label_with_filter(hmm, projections),
                _label_with_smoother(hmm, projections),
                online_window_labels,
                offline_window_labels,
            ]
            losses.append([_compute_clustering_loss(labels, eta) for labels in labels_of_rules])
        risks.extend(np.mean(losses, axis=0))
    return np.array(risks)


def build_barrier_steps(n, snr, delta):
    """Return the three steps of one replicate in a study of the barrier rules, as functions without parameters.

    "simulate" draws n observations of only the channel along θ, which is all that the rules use. "online" and "offline"
    each compute the losses of a barrier rule and of its Bayes reference, on one fixed replicate.
    """
    rng = np.random.default_rng(0)
    model = gb.Model(np.sqrt(snr), delta)
    hmm = build_gaussian_hmm(model.theta, model.chain)

    def simulate_replicate():
        eta = _simulate_states(n, delta, rng)
        return model.theta * eta + rng.standard_normal(n), eta

    projections, eta = simulate_replicate()

    def score_online_rules():
        barrier_loss = _compute_clustering_loss(gb.online_barrier(projections, model) > 0, eta)
        bayes_loss = _compute_clustering_loss(_label_with_filter(hmm, projections), eta)
        return barrier_loss, bayes_loss

    def score_offline_rules():
        barrier_loss = _compute_clustering_loss(gb.offline_barrier(projections, model) > 0, eta)
        bayes_loss = _compute_clustering_loss(_label_with_smoother(hmm, projections), eta)
        return barrier_loss, bayes_loss

    return {"simulate": simulate_replicate, "online": score_online_rules, "offline": score_offline_rules}


def _simulate_states(n, delta, rng):
    return rng.choice([-1, 1]) * np.cumprod(np.where(rng.random(n) < delta, -1, 1))


def _label_with_windows(projections, width):
    """Return the labels of the online and of the offline window rule.

    The online label is the sign of the window that ends at the observation. The offline label is the common sign of
    the windows before and after the observation. Where the two signs differ, and for the first `width` observations
    (offline also the last), the label is the sign of the observation itself.
    """
    n = len(projections)
    cumulative_sums = np.concatenate([[0], np.cumsum(projections)])
    window_sums = cumulative_sums[width:] - cumulative_sums[:-width]  # element i is projections[i : i + width].sum()

    online_labels = projections > 0
    online_labels[width:] = window_sums[1:] > 0

    offline_labels = projections > 0
    left_labels = window_sums[: n - 2 * width] > 0
    right_labels = window_sums[width + 1 :] > 0
    offline_labels[width:-width] = np.where(left_labels == right_labels, left_labels, offline_labels[width:-width])
    return online_labels, offline_labels


def _label_with_filter(hmm, projections):
    # hmmlearn has no public filter, so this calls its compiled forward pass.
    scaled_likelihoods = np.exp(np.outer(projections, hmm.means_))
    _, filtered_proba, _ = _hmmc.forward_scaling(hmm.startprob_, hmm.transmat_, scaled_likelihoods)
    return filtered_proba[:, 1] > 0.5


def _label_with_smoother(hmm, projections):
    return hmm.predict_proba(projections[:, None])[:, 1] > 0.5


def _compute_clustering_loss(labels, eta):
    """Return the fraction of wrong labels, minimized over the two ways of naming the states."""
    error_rate = np.mean(labels != (eta > 0))
    return min(error_rate, 1 - error_rate)
