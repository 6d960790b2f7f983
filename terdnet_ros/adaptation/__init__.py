"""Fitting a model to one site, without labels."""
