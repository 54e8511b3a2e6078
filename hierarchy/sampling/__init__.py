"""Sampling γ without compiling: its free coordinates, an adapted proposal, and the chain."""
