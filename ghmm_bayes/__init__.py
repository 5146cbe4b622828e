"""Simple labelling rules against the Bayes risk, for a noisy signal that switches rarely between two states.

Names are imported on first use, so importing the package loads no numerical library.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
