"""From a record to checked coefficients."""
