"""Adds room and prices to a snapshot, outside the tracker's lock."""
