"""Runs the polls, the log feeds and the service."""
