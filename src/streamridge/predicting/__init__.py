"""From coefficients and rows to predictions."""
