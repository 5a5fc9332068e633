"""Density estimates from sorted draws, which lie along the last axis."""
