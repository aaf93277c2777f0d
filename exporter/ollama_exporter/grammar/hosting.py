"""How a server is run, from its cgroup, or from the paths and prefixes in its log."""

import re
from collections.abc import Iterator

from ollama_exporter.records.hosting import Hosting, Manager
from ollama_exporter.records.logs import ACCESS_MARK, LogBatch, Origin

_CGROUPS = (
    (r"kubepods|cri-containerd-|crio-", Manager.KUBERNETES),
    (r"libpod-(?:payload-)?([0-9a-f]{12})", Manager.PODMAN),
    (r"docker[-/]([0-9a-f]{12})", Manager.DOCKER),
    (r"/snap\.", Manager.UNKNOWN),  # A snap's wrapper sets the variables itself.
    (r"/user@\d+\.service/(?:.*/)?([\w.@:-]*ollama[\w.@:-]*\.service)", Manager.USER_UNIT),
    (r"/([\w.@:-]*ollama[\w.@:-]*\.service)", Manager.SYSTEM_UNIT),
    (r"/user\.slice/", Manager.SHELL),
)

_NAME = r"\w[\w.-]{0,252}"
_PATH = r"(?:OLLAMA_MODELS:|--model |model=|cmd=)\"?"
# The surest first.
_SIGNS = tuple(
    (re.compile(pattern), manager)
    for pattern, manager in (
        (rf"{_PATH}[A-Za-z]:\\", Manager.WINDOWS),
        (rf"{_PATH}(?:/opt/homebrew|/usr/local/Cellar)/", Manager.HOMEBREW),
        (rf"{_PATH}/(?:Users|Applications|Volumes)/|library=[Mm]etal", Manager.MACOS),
        (rf"{_PATH}/(?:var/)?snap/", Manager.UNKNOWN),
        (rf"^\[pod/({_NAME})/", Manager.KUBERNETES),
        (r"^\S+ std(?:out|err) [PF] ", Manager.KUBERNETES),
        (r"libpod-(?:conmon-)?([0-9a-f]{12})", Manager.PODMAN),
        (rf'"CONTAINER_NAME" ?: ?"({_NAME})"', Manager.DOCKER),
        (r"^(\w[\w.-]{0,98}?)(?:-\d+)? +\| ", Manager.COMPOSE),
        (r'^\{"log":', Manager.DOCKER),
        (r"^[^=]{,99} ([0-9a-f]{12})\[\d+\]: ", Manager.DOCKER),
        (rf'"_SYSTEMD_USER_UNIT" ?: ?"({_NAME}\.service)"', Manager.USER_UNIT),
        (rf'"_SYSTEMD_UNIT" ?: ?"({_NAME}\.service)"', Manager.SYSTEM_UNIT),
        (rf"{_PATH}/(?:usr/share|var/lib)/ollama/", Manager.SYSTEM_UNIT),
        # The image runs as root, from /usr, and listens on every address.
        (r'cmd=\\?"/usr/(?:lib/ollama/|bin/ollama ).* --model /root/\.ollama/', Manager.DOCKER),
        (r"OLLAMA_HOST:http://0\.0\.0\.0:11434 .*OLLAMA_MODELS:/root/\.ollama/", Manager.DOCKER),
        (r"^[^=]{,99} ollama\[\d+\]: ", Manager.SYSTEM_UNIT),
        (rf"{_PATH}/(?:home|root)/", Manager.SHELL),
    )
)
_TELLING = ("OLLAMA_MODELS:", "--model ", "inference compute", " source=", ACCESS_MARK)
_KILLED = re.compile(r"task_memcg=([^,]{1,400}),task=(?:ollama|llama-server),")


def from_cgroup(cgroup: str, unit: str) -> Hosting | None:
    if cgroup.endswith(f"/{unit}") and not unit.startswith("snap."):
        return Hosting(Manager.USER_UNIT if "/user@" in cgroup else Manager.SYSTEM_UNIT, unit)
    for pattern, manager in _CGROUPS:
        if found := re.search(pattern, cgroup):
            return Hosting(manager, found[1] if found.groups() else None)
    return None


class HostingSigns:
    """Keeps the surest sign in one log. It looks at a few lines of each batch, whatever its size."""

    def __init__(self) -> None:
        self._rank = len(_SIGNS)
        self._hosting: Hosting | None = None

    def read(self, batch: LogBatch) -> Hosting | None:
        for line in _telling_lines(batch.text):
            for rank, (pattern, manager) in enumerate(_SIGNS[: self._rank]):
                if found := pattern.search(line):
                    self._rank, self._hosting = rank, Hosting(manager, found[1] if found.groups() else None)
                    break
        if not self._hosting:
            # Entries are picked from the journal by their unit.
            if any(origin is Origin.OLLAMA for _, origin, _ in batch.entries):
                self._hosting = Hosting(Manager.SYSTEM_UNIT)
            elif killed := _KILLED.search(batch.text):
                hosting = from_cgroup(killed[1], "ollama.service")
                # Most processes of that name in a login session are not Ollama's.
                self._hosting = None if hosting and hosting.manager is Manager.SHELL else hosting
        return self._hosting


def _telling_lines(text: str) -> Iterator[str]:
    for mark in _TELLING:
        if (at := text.find(mark)) >= 0:
            start = text.rfind("\n", 0, at) + 1
            yield text[start : start + 4096].partition("\n")[0]
