"""What the Dask and Spark integrations share."""
