"""scikit-learn's ridge estimators, with the same parameters and attributes and an exact `partial_fit`."""

from streamridge.sklearn.classifier import RidgeClassifier, RidgeClassifierCV
from streamridge.sklearn.cross_validated import RidgeCV
from streamridge.sklearn.onnx import register_converters
from streamridge.sklearn.regressor import Ridge

__all__ = ["Ridge", "RidgeCV", "RidgeClassifier", "RidgeClassifierCV"]

register_converters(Ridge, RidgeCV, RidgeClassifier, RidgeClassifierCV)
