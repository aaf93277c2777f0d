"""The optional reverse proxy. Import it only when it is turned on: aiohttp is large."""
