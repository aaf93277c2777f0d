"""Follows each runner from its load, and joins it with its process and its row in /api/ps."""
