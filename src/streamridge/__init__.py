"""Exact ridge regression on streams: one pass, constant memory, SIMD kernels on all cores."""

from streamridge.conveniences import load, warmup
from streamridge.errors import (
    CheckpointError,
    InputError,
    MergeError,
    NoDataError,
    PluginError,
    PrecisionError,
    Refusal,
    SolverError,
    StreamridgeError,
)
from streamridge.inference.intervals import Interval
from streamridge.keyed import KeyedRidge
from streamridge.learning.admission import Receipt
from streamridge.learning.running_error import RunningError
from streamridge.memory import Decay, Window
from streamridge.model import Report, RidgeModel
from streamridge.stream import StreamingRidge
from streamridge.tuning import Tuning

__all__ = [
    "CheckpointError",
    "Decay",
    "InputError",
    "Interval",
    "KeyedRidge",
    "MergeError",
    "NoDataError",
    "PluginError",
    "PrecisionError",
    "Receipt",
    "Refusal",
    "Report",
    "RidgeModel",
    "RunningError",
    "SolverError",
    "StreamingRidge",
    "StreamridgeError",
    "Tuning",
    "Window",
    "load",
    "warmup",
]
