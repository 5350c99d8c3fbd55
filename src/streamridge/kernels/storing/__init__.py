"""Adding to the records in slots, and totalling them."""
