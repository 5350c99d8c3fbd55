"""Fitted models in forms that need neither this library nor Numba to predict: JSON and SQL."""

from streamridge.formats.export.methods import Exportable, KeyedExportable

__all__ = ["Exportable", "KeyedExportable"]
