"""Lines that the server logs about itself."""

import re

from ollama_exporter.grammar.settings import from_config_line
from ollama_exporter.grammar.table import Fields, Rows
from ollama_exporter.records import values
from ollama_exporter.records.events import Event
from ollama_exporter.records.events.startup import DefaultContext, DeviceFound, Notice, ServerStarted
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


SERVER: Rows = {
    r'server config"': lambda f: from_config_line(f.get("env", "")),
    r"Listening on \S{1,99} \(version ([\w.+-]{1,40})\)": lambda f, version: ServerStarted(version),
    r'inference compute"': _device,
    r'vram-based default context"': lambda f: (
        DefaultContext(tokens) if (tokens := integer(f.get("default_num_ctx"))) else None
    ),
    r"(?:llama-server )?GPU discovery watchdog timed out": lambda f: Notice.GPU_DISCOVERY_TIMED_OUT,
    r"failure during (?:llama-server )?GPU discovery": lambda f: (
        Notice.GPU_DISCOVERY_TIMED_OUT if re.search("timeout|deadline", f.get("error", "")) else None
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
