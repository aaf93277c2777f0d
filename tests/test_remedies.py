import subprocess

from ollama_exporter.advice.commands import set_environment


def test_a_later_paste_keeps_what_an_earlier_one_set(tmp_path):
    first = set_environment("ollama.service", OLLAMA_KV_CACHE_TYPE="q8_0", OLLAMA_FLASH_ATTENTION=1)
    second = set_environment("ollama.service", OLLAMA_KV_CACHE_TYPE="q4_0")
    script = f'sudo() {{ "$@"; }}; systemctl() {{ :; }}\n{first}\n{second}'
    subprocess.run(["sh", "-ec", script.replace("/etc/systemd/system", str(tmp_path))], check=True)
    assert sorted(file.read_text() for file in (tmp_path / "ollama.service.d").iterdir()) == [
        "[Service]\nEnvironment=OLLAMA_FLASH_ATTENTION=1\n",
        "[Service]\nEnvironment=OLLAMA_KV_CACHE_TYPE=q4_0\n",
    ]
