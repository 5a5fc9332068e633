"""The ways to solve a Problem. Each returns a Solution."""
