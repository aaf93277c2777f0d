"""Error texts: what they mean, and how much of them may be shown."""

import re

from ollama_exporter.records.events.failures import Reason
from ollama_exporter.records.units import printable

MAX_LENGTH = 300
_MAX_SEARCHED = 8192  # Ollama keeps no more of a runner's errors.
_MAX_CLAUSE = 100

# The first that fits wins: the text of one failure can quote the errors that led to it.
_REASONS = [
    (re.compile(pattern), reason)
    for pattern, reason in (
        (
            r"more system memory|allocate CPU|allocate \w{1,9}_Host|std::bad_alloc|OutOfHostMemory"
            r"|ggml_aligned_malloc|ggml_backend_cpu_buffer_type_alloc|runtime: out of memory"
            r"|fatal error: out of memory|[Cc]annot allocate memory|mem_buffer != NULL",
            Reason.HOST_MEMORY,
        ),
        (
            r"(?:cuda|hip)Malloc|(?:CUDA|ROCm|HIP|MUSA) error: out of memory|OutOfDeviceMemory"
            r"|OUT_OF_DEVICE_MEMORY|Device memory allocation|allocate (?:CUDA|ROCm|Vulkan|Metal|MTL|SYCL)"
            r"|BLAS_STATUS_ALLOC_FAILED|resource allocation failed|Insufficient Memory|ErrorOutOfMemory"
            r"|metal::malloc|HSA_STATUS_ERROR_OUT_OF_RESOURCES",
            Reason.GPU_MEMORY,
        ),
        (
            r"illegal (?:memory access|instruction)|misaligned address|Memory access fault"
            r"|SIG(?:SEGV|BUS|ILL)|segmentation (?:fault|violation)|bus error|0xc00000(?:05|1d)"
            r"|HSA_STATUS_ERROR_(?:MEMORY|ILLEGAL)",
            Reason.ILLEGAL_ACCESS,
        ),
        (
            r"(?:CUDA|ROCm|HIP|MUSA|SYCL|rocBLAS) error|vk::|DeviceLost|\[METAL\]|command buffer"
            r"|kIOGPU|HW Exception|HSA_STATUS_ERROR|Native API failed",
            Reason.GPU_ERROR,
        ),
        (r"GGML_ASSERT|Assertion", Reason.ASSERTION),
    )
]
_DIRECTORIES = re.compile(r"""(?<![^\s'"(=])(?:[A-Za-z]:|\.\.)?[/\\](?:[^\s/\\]{0,255}[/\\]){1,40}""")
_WINDOWS_HOME = re.compile(r"(?<=:\\Users\\)[^\\\n]{1,99}(?=\\)")  # Its name can have spaces.
_URL = re.compile(r"\b\w{1,9}://\S+")
_DIGEST = re.compile(r"(?<=sha256[-:][0-9a-f]{12})[0-9a-f]{52}")
_CLAUSE = re.compile(r"""(?:(?!: | ')[^"`={\[<\n])*""")
# What the system and the runtimes say. No request can put anything else into these.
_STOCK_PHRASES = re.compile(
    r"permission denied|no space left on device|no such file or directory|read-only file system"
    r"|too many open files|input/output error|address already in use|connection re(?:fused|set)"
    r"|broken pipe|i/o timeout|deadline exceeded|no such host|unexpected EOF|out of memory"
    r"|cannot allocate memory|index out of range|slice bounds out of range|nil pointer dereference"
    r"|divide by zero|invalid file magic|could not find a kv cache slot|Insufficient Memory"
    r"|Error(?:OutOf(?:Device|Host)Memory|DeviceLost)",
    re.IGNORECASE,
)


def reason(text: str, otherwise: Reason = Reason.OTHER) -> Reason:
    return next((found for pattern, found in _REASONS if pattern.search(text, 0, _MAX_SEARCHED)), otherwise)


def cleaned(text: str) -> str:
    """For a text that no request has a part in: one short line, without directories or addresses."""
    text = _WINDOWS_HOME.sub("user", _URL.sub("URL", text[:_MAX_SEARCHED]))
    text = _DIGEST.sub("", _DIRECTORIES.sub("", text))
    lines = dict.fromkeys(" ".join(line.split()) for line in text.split("\n"))
    text = printable("; ".join(filter(None, lines)))
    return text if len(text) <= MAX_LENGTH else f"{text[: MAX_LENGTH - 3]}..."


def gist(text: str, details: str = "") -> str:
    """For a text that may quote a prompt: its opening, which the program wrote, and any stock phrase."""
    clause = _CLAUSE.match(text, 0, _MAX_CLAUSE)
    opening = cleaned(clause[0] if clause else "")
    phrase = _STOCK_PHRASES.search(f"{text[:_MAX_SEARCHED]} {details[:_MAX_SEARCHED]}")
    return f"{opening}: {phrase[0]}" if phrase and phrase[0] not in opening else opening


def unquoted(field: str) -> str:
    """A field's value without Go's escapes."""
    escapes = {"n": "\n", "r": "", "t": " ", '"': '"', "\\": "\\"}
    return re.sub(r"\\(.)", lambda escape: escapes.get(escape[1], escape[0]), field[:_MAX_SEARCHED])
