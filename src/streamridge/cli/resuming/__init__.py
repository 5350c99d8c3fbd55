"""Counting each row once, over many runs: by what a file starts with, or by a column of offsets."""
