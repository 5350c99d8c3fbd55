"""Reading a fit: its statistics, prediction intervals and summary table. Nothing is computed until it is asked for."""
