"""Ties each request to its runner and its client, and finds what it lost."""
