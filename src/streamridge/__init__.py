"""Exact ridge regression on streams: one pass, constant memory, SIMD kernels on all cores."""

from streamridge.analysis.backtest import Backtest, Steps
from streamridge.analysis.inference.contrasts import Contrast, JointTest
from streamridge.analysis.inference.intervals import Interval
from streamridge.analysis.inference.report import Report
from streamridge.analysis.tuning import Tuning
from streamridge.coefficients import Coefficients
from streamridge.errors import (
    BusyError,
    CheckpointError,
    ClockError,
    InputError,
    MergeError,
    NoDataError,
    PluginError,
    PrecisionError,
    Refusal,
    Remedy,
    SolverError,
    StreamridgeError,
)
from streamridge.keyed import KeyedRidge
from streamridge.keyed_model import KeyedModel
from streamridge.learning.receipt import Receipt
from streamridge.loading import load
from streamridge.memory import Decay, Window
from streamridge.model import RidgeModel
from streamridge.shared_model import SharedModel
from streamridge.store.running_error import RunningError
from streamridge.stream import StreamingRidge
from streamridge.warming import warmup

__version__ = "0.3.0"

__all__ = [
    "Backtest",
    "BusyError",
    "CheckpointError",
    "ClockError",
    "Coefficients",
    "Contrast",
    "Decay",
    "InputError",
    "Interval",
    "JointTest",
    "KeyedModel",
    "KeyedRidge",
    "MergeError",
    "NoDataError",
    "PluginError",
    "PrecisionError",
    "Receipt",
    "Refusal",
    "Remedy",
    "Report",
    "RidgeModel",
    "RunningError",
    "SharedModel",
    "SolverError",
    "Steps",
    "StreamingRidge",
    "StreamridgeError",
    "Tuning",
    "Window",
    "load",
    "warmup",
]
