"""From a batch to the store: each row exactly once, and each change all or nothing."""
