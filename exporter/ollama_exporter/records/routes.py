"""Ollama's routes, spelled once."""

# Ollama logs X-Forwarded-For as the client. No packet has this address, so it marks our own requests.
OWN_ADDRESS = "0.0.114.80"

CHAT = "/api/chat"
GENERATE = "/api/generate"
EMBED = "/api/embed"
LEGACY_EMBEDDINGS = "/api/embeddings"
V1_CHAT = "/v1/chat/completions"
V1_COMPLETIONS = "/v1/completions"
V1_EMBEDDINGS = "/v1/embeddings"
V1_RESPONSES = "/v1/responses"
V1_MESSAGES = "/v1/messages"
PS = "/api/ps"
SHOW = "/api/show"
TAGS = "/api/tags"
VERSION = "/api/version"
OTHER = "other"

GENERATING = (CHAT, GENERATE, V1_CHAT, V1_COMPLETIONS, V1_RESPONSES, V1_MESSAGES)
EMBEDDING = (EMBED, V1_EMBEDDINGS)  # those that report their tokens
INFERENCE = (
    *(CHAT, GENERATE, EMBED, LEGACY_EMBEDDINGS),
    *(V1_CHAT, V1_COMPLETIONS, V1_EMBEDDINGS, V1_RESPONSES, V1_MESSAGES, "/v1/audio/transcriptions"),
    *("/v1/audio/speech", "/v1/responses/compact", "/v1/systemone"),
)
CATALOG = ("/api/pull", "/api/create", "/api/copy", "/api/delete")

_FIXED = {*INFERENCE, *CATALOG, PS, SHOW, TAGS, VERSION, "/", "/v1/models"}
_FIXED |= {"/api/status", "/api/push", "/api/balance", "/api/usage"}
_WITH_PARAMETER = {
    "/api/blobs/": "/api/blobs/:digest",
    "/api/codex/": "/api/codex/*path",
    "/v1/models/": "/v1/models/:model",
}


def label(path: str) -> str:
    """One of a fixed set, whatever a client sent."""
    if path in _FIXED:
        return path
    return next((name for prefix, name in _WITH_PARAMETER.items() if path.startswith(prefix)), OTHER)
