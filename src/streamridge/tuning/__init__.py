"""Choosing alpha from the summary alone, by K-fold or generalised cross-validation."""

from streamridge.tuning.choice import Tuning, tune

__all__ = ["Tuning", "tune"]
