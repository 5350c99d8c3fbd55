"""From batches to moments: what is remembered, how precisely, and each row exactly once."""
