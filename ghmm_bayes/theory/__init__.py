"""Exact risks, which are computed without simulation, and published bounds on the Bayes risk.

Every risk here is the classification risk (the expected error rate, with no global change of sign) of the standard
model as n → ∞, with θ and δ known. In that model Xᵢ = θηᵢ + N(0, I), and the state ηᵢ = ±1 is a stationary Markov
chain that flips with probability δ. The signal-to-noise ratio is s = ‖θ‖², or `snr` in code, and Φ is the standard
normal distribution function.

"Kaddouri–Ndaoud" refers to "Clustering under the slowly mixing Gaussian Hidden Markov Model", a talk by Ibrahim
Kaddouri on joint work with Mohamed Ndaoud. See docs/how-to/exact-risks.md for examples, and
docs/explanation/derivations.md for the equations.
"""

from ghmm_bayes.theory.bounds import (
    Bound,
    offline_asymptote,
    offline_lower_bound,
    offline_upper_bound,
    online_asymptote,
    online_lower_bound,
    online_upper_bound,
    strong_mixing_lower_bound,
    strong_mixing_upper_bound,
    theta_rate,
)
from ghmm_bayes.theory.methods import METHODS
from ghmm_bayes.theory.optimization import best_parameter, best_width, required_snr
from ghmm_bayes.theory.risk import exact_risk
from ghmm_bayes.theory.table import risk_table

__all__ = [
    "METHODS",
    "Bound",
    "best_parameter",
    "best_width",
    "exact_risk",
    "offline_asymptote",
    "offline_lower_bound",
    "offline_upper_bound",
    "online_asymptote",
    "online_lower_bound",
    "online_upper_bound",
    "required_snr",
    "risk_table",
    "strong_mixing_lower_bound",
    "strong_mixing_upper_bound",
    "theta_rate",
]
