"""Who sent a request. The product is a label, so it comes from a fixed list."""

from collections.abc import Mapping

from ollama_exporter.records.names import is_address
from ollama_exporter.tracker.proxied import ProxyClient

# The first match wins: applications, then the SDKs they build on, then bare HTTP libraries.
_PRODUCTS = (
    ("claude-cli", "claude-code"),
    ("codex", "codex"),
    ("opencode", "opencode"),
    ("open-webui", "open-webui"),
    ("openwebui", "open-webui"),
    ("homeassistant", "home-assistant"),
    ("anythingllm", "anythingllm"),
    ("roocode", "roo-code"),
    ("cline", "cline"),
    ("continue", "continue"),
    ("aider", "aider"),
    ("zed/", "zed"),
    ("n8n", "n8n"),
    ("litellm", "litellm"),
    ("langchain", "langchain"),
    ("ai-sdk/", "ai-sdk"),
    ("ollama-python", "ollama-python"),
    ("ollama-js", "ollama-js"),
    ("ollama/", "ollama-cli"),
    ("openai/python", "openai-python"),
    ("openai/js", "openai-js"),
    ("anthropic/python", "anthropic-python"),
    ("anthropic/js", "anthropic-js"),
    ("aiohttp", "aiohttp"),
    ("python-httpx", "httpx"),
    ("python-requests", "python-requests"),
    ("curl/", "curl"),
    ("go-http-client", "go"),
    ("java", "java"),
    ("okhttp", "java"),
    ("node", "node"),
    ("undici", "node"),
    ("axios", "node"),
    ("mozilla/", "browser"),
)


def product(user_agent: str) -> str:
    spelled = user_agent.lower()
    return next((name for mark, name in _PRODUCTS if mark in spelled), "other")


def client_of(headers: Mapping[str, str], peer: str | None) -> ProxyClient:
    """The address is the one that Ollama will log."""
    first = headers.get("X-Forwarded-For", "").partition(",")[0].strip()
    return ProxyClient(product(headers.get("User-Agent", "")), first if is_address(first) else peer or "")
