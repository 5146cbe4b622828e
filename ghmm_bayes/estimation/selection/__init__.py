"""Model selection: initialization, the choice of noise by BIC, and the test against the null model.

`search` describes the whole procedure.
"""
