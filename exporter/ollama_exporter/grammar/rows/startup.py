"""Lines that the server logs about itself."""

import re

from ollama_exporter.grammar import causes
from ollama_exporter.grammar.settings import from_config_line
from ollama_exporter.grammar.table import Fields, Rows
from ollama_exporter.records import values
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.startup import (
    DefaultContext,
    DeviceFound,
    GpuRejected,
    Notice,
    Rejection,
    ServerStarted,
)
from ollama_exporter.records.values import integer


def _device(fields: Fields) -> Event | None:
    if not re.fullmatch(r"[A-Za-z]{1,16}", fields.get("library", "")):
        return None
    return DeviceFound(
        id=fields.get("id", "")[:64],
        library=fields["library"].lower(),
        integrated=fields.get("type") == "iGPU",
        total=values.size(fields.get("total")),
        available=values.size(fields.get("available")),
        pci=fields.get("pci_id", "")[:16].lower() or None,
        compute=fields.get("compute", "")[:16] or None,
    )


def _rejected(why: Rejection, *details: str | None) -> Event:
    return GpuRejected(why, *(causes.cleaned(detail or "")[:80] for detail in details))


def _integrated_dropped(fields: Fields) -> Event:
    device = fields.get("description") or fields.get("name", "")
    is_basic = re.match(r"Intel\S* U?HD Graphics", device)
    return _rejected(Rejection.BASIC_GRAPHICS if is_basic else Rejection.INTEGRATED, device)


def _discovery_failed(fields: Fields) -> Event | None:
    error = fields.get("error", "")
    if re.search("timeout|deadline", error):
        return Notice.GPU_DISCOVERY_TIMED_OUT
    return GpuRejected(Rejection.NOT_INITIALISED) if "runner crashed" in error else None


_NO_CUDA_DRIVER = r"Unable to load cudart library \S{0,300}(?:libcuda\.so|nvcuda\.dll).{1,60}?"

SERVER: Rows = {
    r'server config"': lambda f: from_config_line(f.get("env", "")),
    r"Listening on \S{1,99} \(version ([\w.+-]{1,40})\)": lambda f, version: ServerStarted(version),
    r'inference compute"': _device,
    r'vram-based default context"': lambda f: (
        DefaultContext(tokens) if (tokens := integer(f.get("default_num_ctx"))) else None
    ),
    r"(?:llama-server )?GPU discovery watchdog timed out": lambda f: Notice.GPU_DISCOVERY_TIMED_OUT,
    r"failure during (?:llama-server )?GPU discovery": _discovery_failed,
    r'NVIDIA driver too old"': lambda f: _rejected(
        Rejection.OLD_DRIVER, f.get("device"), f.get("driver"), f.get("required_driver")
    ),
    r"unknown error initializing cuda driver": lambda f: _rejected(Rejection.NOT_INITIALISED, "NVIDIA"),
    # Before 0.12. Error 100 only says that the host has no card.
    rf"{_NO_CUDA_DRIVER} init failure: (?!100\b)": lambda f: _rejected(Rejection.NOT_INITIALISED, "NVIDIA"),
    rf"{_NO_CUDA_DRIVER} symbol lookup for": lambda f: _rejected(Rejection.OLD_DRIVER, "NVIDIA"),
    r"AMD driver is too old": lambda f: _rejected(Rejection.OLD_DRIVER, "AMD"),
    r"version mismatch between driver and cuda driver": lambda f: _rejected(Rejection.OLD_DRIVER, "NVIDIA"),
    r"skipping CUDA device .{1,12} compute capability not": lambda f: _rejected(
        Rejection.OLD_CARD, f.get("device"), f.get("cc"), f.get("archs")
    ),
    r"\[\d{1,3}\] CUDA GPU is too old\. Compute Capability detected: ([\d.]{1,6})": lambda f, has: _rejected(
        Rejection.OLD_CARD, "NVIDIA", has
    ),
    r"amdgpu too old (gfx\w{1,8})": lambda f, has: _rejected(Rejection.OLD_CARD, "AMD", has),
    r"dropping ROCm device .{1,12} no rocblas support": lambda f: _rejected(
        Rejection.AMD_TARGET, f.get("device"), f.get("gfx_target")
    ),
    r"amdgpu is not supported": lambda f: _rejected(Rejection.AMD_TARGET, "AMD", f.get("gpu_type")),
    r"amdgpu detected, but no compatible rocm library|unable to verify rocm library": lambda f: _rejected(
        Rejection.NO_LIBRARY, "AMD"
    ),
    r"amdgpu devices detected but permission problems": lambda f: _rejected(Rejection.NO_ACCESS, "AMD"),
    r"dropping integrated GPU": _integrated_dropped,
    r"unsupported Radeon iGPU detected": lambda f: _rejected(Rejection.SMALL_RADEON, "AMD"),
    r"filtering device which didn't fully initialize": lambda f: _rejected(
        Rejection.NOT_INITIALISED, f.get("library")
    ),
    r"(?:llama-server )?model (?:requires more|predicted to exceed)[\w ]{1,60}, evicting": lambda f: (
        Notice.EVICTION
    ),
}

RUNNER: Rows = {
    r"\d{4}/\d\d/\d\d [\d:]{8} \w{1,20}\.go:\d{1,6}: INFO server config env=\"(.*)": lambda _, env: (
        from_config_line(env)
    ),
}
