"""Figures. Each plotting function draws on the matplotlib axes passed as `ax`, or on new axes, and returns them.

A figure that these functions create embeds TrueType fonts when its ``savefig`` writes a PDF file. They do not change
matplotlib's ``rcParams``.
"""

from ghmm_bayes.plots.posterior import calibration, chains, predictive, prior_posterior
from ghmm_bayes.plots.signal import lepski, trace
from ghmm_bayes.plots.style import method_style
from ghmm_bayes.plots.theory import ratio_map, risk_curves

__all__ = [
    "calibration",
    "chains",
    "lepski",
    "method_style",
    "predictive",
    "prior_posterior",
    "ratio_map",
    "risk_curves",
    "trace",
]
