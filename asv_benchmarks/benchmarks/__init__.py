"""The asv suite. What is measured is defined in `workloads`, which `make compare` runs too."""
