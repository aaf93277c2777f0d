"""Prometheus exporter for Ollama's applied context, lost input, KV cache and OOM kills."""

__version__ = "0.2.0"
