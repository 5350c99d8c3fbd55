"""Introducing the estimators to skl2onnx, which finds a converter by an estimator's exact class."""

from contextlib import suppress
from importlib import import_module

from sklearn import linear_model


def register_converters(*estimators: type) -> None:
    """Enter each estimator in skl2onnx's tables, beside scikit-learn's of the same name.

    Its public `update_registered_converter` would need our own copy of each converter's options.
    """
    # skl2onnx may be absent, or at odds with the installed onnx. Neither should stop anybody from fitting.
    with suppress(Exception):
        operator_names = import_module("skl2onnx._supported_operators").sklearn_operator_name_map
        parsers = import_module("skl2onnx._parse").sklearn_parsers_map
        for estimator in estimators:
            original = getattr(linear_model, estimator.__name__)
            operator_names[estimator] = operator_names[original]
            if original in parsers:
                parsers[estimator] = parsers[original]
