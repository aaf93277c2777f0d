"""Log lines as Ollama, llama-server and the kernel write them."""

import gzip
import hashlib
import time
from datetime import UTC, datetime

from tests.support.programs import DATA


def blob(name):
    return "sha256-" + hashlib.sha256(name.encode()).hexdigest()


def go(message, fields="", level="INFO", when=None):
    stamp = datetime.fromtimestamp(when or time.time(), UTC).isoformat(timespec="milliseconds")
    stamp = stamp.replace("+00:00", "Z")
    return f'time={stamp} level={level} source=server.go:1 msg="{message}" {fields}'.strip()


def start(version="0.32.5", gpu=False, when=None, **settings):
    env = " ".join(f"{key}:{value}" for key, value in ({"OLLAMA_NUM_PARALLEL": 1} | settings).items())
    device = "id=GPU-1 library=CUDA type=discrete" if gpu else "id=cpu library=cpu"
    return [
        go("server config", f'env="map[HTTP_PROXY: {env}]"', when=when),
        go(f"Listening on 127.0.0.1:11434 (version {version})", when=when),
        go("inference compute", f'{device} total="16.0 GiB" available="15.0 GiB"', when=when),
        go("vram-based default context", 'total_vram="0 B" default_num_ctx=4096', when=when),
    ]


def command(weights, context, slots=1, port=40001):
    return (
        f"/usr/lib/ollama/llama-server --model /models/blobs/{blob(weights)} --port {port} --no-webui "
        f"--offline -c {context * slots} -np {slots} --no-log-prefix --flash-attn auto -b 512 -ub 512"
    )


def loading(weights, context, slots=1, port=40001, device="CPU", when=None):
    """A load on 0.30+ with Llama 3.1 8B's geometry, up to its last line."""
    cells = -(-context // 256) * 256
    return [
        go("starting llama-server", f'cmd="{command(weights, context, slots, port)}"', when=when),
        f"load_tensors: {device:>12} model buffer size =  4600.00 MiB",
        f"llama_context: n_ctx         = {cells * slots}",
        f"llama_context: n_ctx_seq     = {cells}",
        f"llama_kv_cache: {device:>10} KV buffer size = {cells * slots / 8:8.2f} MiB",
        "srv    load_model: prompt cache is enabled, size limit: 8192 MiB",
    ]


def load(weights, context, when=None, **options):
    return [
        *loading(weights, context, when=when, **options),
        go("llama-server started in 1.50 seconds", when=when),
    ]


def cut(context, prompt, when=None):
    """From 0.30.9 about half the context survives."""
    kept = context - (context - 4) // 2
    return go("truncating input prompt", f"limit={kept} prompt={prompt} keep=4 new={kept}", "WARN", when)


def prompt(cells, tokens, task=1, generated=8):
    slot = f"id  0 | task {task} |"
    return [
        f"slot   operator(): {slot} new prompt, n_ctx_slot = {cells}, n_keep = 4, task.n_tokens = {tokens}",
        f"slot print_timing: {slot} prompt eval time =     500.00 ms / {tokens:5} tokens (1.00 ms)",
        f"slot print_timing: {slot}        eval time =     250.00 ms / {generated:5} tokens (1.00 ms)",
        f"slot print_timing: {slot}       total time =     750.00 ms / {tokens + generated:5} tokens",
        f"slot      release: {slot} stop processing: n_tokens = {tokens + generated}, truncated = 0",
    ]


def access(path="/api/chat", code=200, took="1.5s", client="127.0.0.1", method="POST", when=None):
    stamp = datetime.fromtimestamp(when or time.time())
    return f'[GIN] {stamp:%Y/%m/%d - %H:%M:%S} | {code} | {took:>13} | {client:>15} | {method:<8} "{path}"'


def killed(pid, comm="ollama", uid=999, reason="Memory cgroup out of memory", virtual=2000000):
    sizes = f"total-vm:{virtual}kB, anon-rss:300000kB, file-rss:0kB, shmem-rss:0kB"
    return f"{reason}: Killed process {pid} ({comm}) {sizes}, UID:{uid} pgtables:800kB oom_score_adj:0"


def oom(pid, comm="ollama", uid=999, cgroup="/system.slice/ollama.service"):
    return [
        f"{comm} invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0",
        f"oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,oom_memcg={cgroup},"
        f"task_memcg={cgroup},task={comm},pid={pid},uid={uid}",
        killed(pid, comm, uid),
    ]


OOM_NOTICE = "ollama.service: A process of this unit has been killed by the OOM killer."


def text(*parts):
    """Lines, and lists of lines, as a log."""
    return "".join(f"{line}\n" for part in parts for line in ([part] if isinstance(part, str) else part))


def append(path, *parts):
    with path.open("a") as log:
        log.write(text(*parts))


def recording(name):
    """The log of a real server, without its metadata dumps."""
    return gzip.decompress((DATA / "logs" / f"ollama-{name}.log.gz").read_bytes()).decode(errors="replace")
