"""Distributions with numbers or tensors for arguments: densities, draws, moments and supports."""

from hierarchy.laws import bounded, discrete, positive, real  # noqa: F401  (they fill TABLE)
from hierarchy.laws.law import TABLE, Law

__all__ = ["TABLE", "Law"]
