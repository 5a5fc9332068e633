"""Numerical defaults for the hooks of a distribution."""
