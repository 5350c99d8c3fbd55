"""Every workload, under the heading of its table."""

from .accuracy import ACCURACY
from .backtests import BACKTESTS
from .bulk import BULK, OPTIONS, VARIANTS
from .calls import CALLS
from .endurance import ENDURANCE
from .estimators import ESTIMATORS
from .growth import GROWTH, SIZES
from .inference import INFERENCE
from .inputs import INPUTS
from .irregular import IRREGULAR
from .kafka import KAFKA
from .live import LIVE, LIVE_FIGURES
from .predicting import PREDICTING
from .processes import PROCESS_FIGURES, PROCESSES
from .robust import ROBUST, ROBUST_FIGURES
from .solving import SOLVING
from .spark import SPARK
from .streams import STREAMS
from .terms import TERMS
from .tuning import TUNING

RACES = {
    "Bulk fits": BULK,
    "Other arrays": VARIANTS,
    "Precision and threads": OPTIONS,
    "The live loop": LIVE,
    "Irregular input": IRREGULAR,
    "Small calls": CALLS,
    "Predicting": PREDICTING,
    "Solving": SOLVING,
    "Tuning": TUNING,
    "Inference and the lasso": INFERENCE,
    "Other inputs": INPUTS,
    "Forgetting and keys": STREAMS,
    "Robust weighing": ROBUST,
    "Growth": GROWTH,
    "Terms and many levels": TERMS,
    "Estimators": ESTIMATORS,
    "Backtests": BACKTESTS,
    "Whole processes": PROCESSES,
    "Spark": SPARK,
}

FIGURES = {
    "Cold start and the command's memory": PROCESS_FIGURES,
    "Kafka": KAFKA,
    "Accuracy": ACCURACY + ROBUST_FIGURES,
    "Long streams": ENDURANCE,
    "Sizes": SIZES,
    "Kept factors": LIVE_FIGURES,
}
