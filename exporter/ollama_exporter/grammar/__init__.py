"""Log text to events. Nothing here does I/O or remembers more than a split line."""
