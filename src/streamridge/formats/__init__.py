"""What leaves the process: checkpoints and their migrations, JSON and SQL."""
