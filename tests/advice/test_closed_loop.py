"""On real Ollama: cause a fault, apply exactly what was offered, repeat the traffic, and nothing is wrong."""

import json
import subprocess
import time

from tests.support.exporter import run


def doctor(ollama, since):
    flags = ("--ollama.url", ollama.url, "--logs.file", ollama.log, "--no-collector.kernel")
    result = run("doctor", "--json", f"--since=@{since}", *flags)
    assert not result.stderr
    return json.loads(result.stdout)


def warnings(report):
    return {finding["name"] for finding in report["findings"] if finding["severity"] != "info"}


def closes(ollama, traffic, expected):
    """`traffic` takes the options that the prescription gave the clients. Returns the actions."""
    began = time.time()
    traffic({})
    report = doctor(ollama, began)
    assert expected in warnings(report)

    actions, options = report["prescription"]["actions"], {}
    env = {
        "PATH": f"{ollama.binary.parent}:/usr/bin:/bin",
        "OLLAMA_HOST": ollama.url,
        "HOME": str(ollama.log.parent),
    }
    for action in actions:
        if action["where"] == "client":
            options |= json.loads(f"{{{action['commands']}}}")["options"]
        else:
            subprocess.run(["sh", "-ec", action["commands"]], env=env, check=True, capture_output=True)
    assert doctor(ollama, began)["prescription"]["actions"] == []

    time.sleep(1)  # Access lines give whole seconds.
    again = time.time()
    traffic(options)
    report = doctor(ollama, again)
    assert (warnings(report), report["prescription"]["actions"]) == (set(), [])
    return [(action["where"], action["model"], action["settings"]) for action in actions]


def test_a_cut_prompt_of_either_name_on_the_same_weights(ollama):
    for name in ("base", "bot"):
        ollama.create(name, "qwen2.5-0.5b", parameters={"num_ctx": 128})
    ollama.create("long", "qwen2.5-0.5b", parameters={"num_ctx": 2048})
    counts = []

    def traffic(options):
        counts.extend(
            ollama.generate(name, "x" * 199, **options)["prompt_eval_count"] for name in ("base", "bot")
        )

    assert sorted(closes(ollama, traffic, "OllamaPromptTruncated")) == [
        ("modelfile", "base:latest", {"num_ctx": 256}),
        ("modelfile", "bot:latest", {"num_ctx": 256}),
    ]
    assert max(counts[:2]) <= 128 < 199 <= min(counts[2:])


def test_a_reload_storm(ollama):
    ollama.create("storm", "qwen2.5-0.5b", parameters={"num_ctx": 256})

    def traffic(options):
        for _ in range(3):
            ollama.generate("storm")
            ollama.generate("storm", **{"num_ctx": 512} | options)

    assert closes(ollama, traffic, "OllamaModelReloading") == [
        ("modelfile", "storm:latest", {"num_ctx": 512}),
        ("client", "storm:latest", {"num_ctx": 512}),
    ]


def test_a_cut_embedding(ollama):
    ollama.create("embedder", "nomic-embed-text", parameters={"num_ctx": 256})
    counts = []

    def traffic(options):
        reply = ollama.post("/api/embed", model="embedder", input="x " * 300, options=options)
        counts.append(reply.json()["prompt_eval_count"])

    [(where, model, _)] = closes(ollama, traffic, "OllamaPromptTruncated")
    assert (where, model) == ("modelfile", "embedder:latest")
    assert counts[0] <= 256 < 300 <= counts[1]
