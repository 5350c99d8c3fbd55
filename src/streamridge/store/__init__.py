"""All that is remembered of the rows: their counts, offsets and keys, and a record of moments for each slot."""
