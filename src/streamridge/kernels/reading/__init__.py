"""From a user's memory to rows of float64."""
