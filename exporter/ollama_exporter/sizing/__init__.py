"""From a model's metadata, a server's settings and the room to bytes. Pure: docs/sizing.md has the rules."""
