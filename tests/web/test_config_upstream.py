"""Credentials and a private CA towards a real Ollama behind a real nginx."""

import base64
import socket
from urllib.parse import quote

import pytest

from tests.support.exporter import exporter, run
from tests.support.ollama import real_ollama
from tests.support.programs import eventually, free_port, require, running
from tests.web.certificates import authority

PASSWORD, TOKEN, WRONG = "s3cret:p@ss/wörd", "t0ken-kept-secret", "wr0ng-but-private"
BASIC = base64.b64encode(f"monitor:{PASSWORD}".encode()).decode()
SECRETS = ["s3cret", TOKEN, WRONG, BASIC, base64.b64encode(f"monitor:{WRONG}".encode()).decode()]
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate proxy.crt; ssl_certificate_key proxy.key;
    location /ollama/ {{
      if ($http_authorization !~ "^(Basic {basic}|Bearer {token})$") {{
        return 401 '{{"error": "refused $http_authorization"}}';
      }}
      proxy_pass {upstream}/;
    }}
  }}
}}
"""


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    """The proxy's address and a directory with ca.crt and token files. Its refusals echo the credentials."""
    nginx = require("nginx", "apt-get install nginx-light")
    home, port = tmp_path_factory.mktemp("proxy"), free_port()
    authority(home).issue("proxy")
    authority(home, "other")
    (home / "token").write_text(f"{TOKEN}\n")
    (home / "wrong").write_text(WRONG)
    with real_ollama(home / "ollama") as ollama:
        ollama.create("behind", "all-minilm")
        config = NGINX.format(port=port, basic=BASIC.replace("+", "[+]"), token=TOKEN, upstream=ollama.url)
        (home / "nginx.conf").write_text(config)
        with running([nginx, "-p", home, "-c", "nginx.conf"], home / "nginx.log"):
            eventually(lambda: socket.create_connection(("127.0.0.1", port))).close()
            yield f"127.0.0.1:{port}/ollama", home


@pytest.mark.parametrize(
    ("user", "flags", "up"),
    [
        pytest.param(f"monitor:{quote(PASSWORD, safe='')}@", ["--ollama.ca-file=ca.crt"], 1, id="password"),
        pytest.param("", ["--ollama.ca-file=ca.crt", "--ollama.token-file=token"], 1, id="token"),
        pytest.param(f"monitor:{WRONG}@", ["--ollama.ca-file=ca.crt"], 0, id="wrong-password"),
        pytest.param("", ["--ollama.ca-file=ca.crt", "--ollama.token-file=wrong"], 0, id="wrong-token"),
        pytest.param(f"monitor:{PASSWORD}@", ["--ollama.ca-file=other.crt"], 0, id="other-ca"),
        pytest.param("", ["--ollama.token-file=token"], 0, id="no-ca"),
    ],
)
def test_credentials_work_and_are_shown_nowhere(proxy, tmp_path, user, flags, up):
    address, home = proxy
    flags = [f"--ollama.url=https://{user}{address}", *flags]
    with exporter(tmp_path, *flags, "--log.level=debug", cwd=home) as daemon:
        scrape = daemon.wait_for("up", up)
        page = daemon.client.get("/").text
        assert address.partition("/")[0] in page
    reports = [run("doctor", *flags, *form, cwd=home) for form in ([], ["--json"])]

    assert bool(scrape.value("model_disk_bytes", model="behind:latest")) == bool(up)
    assert ("0.24.0" in reports[1].stdout) == bool(up)
    shown = "\n".join([scrape.text, page, daemon.log.read_text(), *(r.stdout + r.stderr for r in reports)])
    assert "Traceback" not in shown
    assert [secret for secret in SECRETS if secret in shown] == []
