"""The store: all that is remembered of the rows, as one record of moments for each key, window step and fold."""
