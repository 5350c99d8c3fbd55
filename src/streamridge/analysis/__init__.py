"""What is asked of a model beyond its fit: tuning, inference and backtests."""
