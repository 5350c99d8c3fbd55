"""Choosing alpha and l1 from the summary alone, by K-fold or generalised cross-validation."""

from streamridge.analysis.tuning.choice import L1s, Tuning, tune

__all__ = ["L1s", "Tuning", "tune"]
