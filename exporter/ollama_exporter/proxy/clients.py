"""The product behind a User-Agent. The answer is a label, so it comes from a fixed list."""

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
