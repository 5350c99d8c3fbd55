"""The boundary: whatever users hand over becomes a `Batch`, for learning and predicting alike."""
