"""One update, from its arguments to its receipt, and what the two learners have in common."""
