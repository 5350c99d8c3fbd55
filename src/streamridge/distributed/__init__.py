"""What the command, Dask, Spark and Kafka share. It imports none of their libraries."""
