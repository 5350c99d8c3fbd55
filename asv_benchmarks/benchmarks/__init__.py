"""The asv suite. What is measured is defined in `workloads`, which `make compare` runs too."""

import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]

# Accuracy is judged by the tests' oracles, and asv has no setting that puts a folder on the path.
sys.path.append(str(REPOSITORY / "tests"))
