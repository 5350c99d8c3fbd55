"""Weighing admitted rows by the fit so far."""
