"""Crashes, kills, errors that have no rule, and requests that fail."""
