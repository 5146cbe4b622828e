"""Filtering, smoothing, decoding and likelihoods for a known model."""
