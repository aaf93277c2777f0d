"""The HTTP side of the daemon: the server, its TLS and passwords, and the status page."""
