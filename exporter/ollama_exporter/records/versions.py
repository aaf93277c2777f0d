"""Ollama's version, and the releases at which its behaviour changed."""

import re

Version = tuple[int, int, int]

# Source builds report 0.0.0. They, and a version we could not learn, are taken to be current.
NEWEST: Version = (999, 0, 0)
NEWEST_KNOWN: Version = (0, 40, 16)  # the last release whose rules were read

DEFAULT_CONTEXT_4096: Version = (0, 6, 7)
DEBUG_LOG_WITHOUT_PROMPTS: Version = (0, 7, 0)
CLAMPS_CONTEXT: Version = (0, 9, 3)
RENDERS_UNTRUNCATED: Version = (0, 12, 6)
DEFAULT_CONTEXT_BY_VRAM: Version = (0, 15, 5)
LLAMA_SERVER: Version = (0, 30, 0)
TENSORS_ONLY_IF_VERBOSE: Version = (0, 40, 0)
NO_ONE_SLOT_ARCHITECTURES: Version = (0, 40, 15)


def parse_version(text: str | None) -> Version:
    match = re.match(r"v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})", text or "")
    version = (int(match[1]), int(match[2]), int(match[3])) if match else NEWEST
    return version if any(version) else NEWEST
