"""Draws, and what is computed from them."""
