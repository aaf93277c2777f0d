"""From what the findings need to the one prescription for a server."""
