"""What the library and its command both need, and that knows nothing of regression."""
