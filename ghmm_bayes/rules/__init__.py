"""Labelling rules for a known model. This file imports nothing, so `defaults` loads without numba."""
