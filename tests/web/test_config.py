import shutil
import ssl
import subprocess

import bcrypt
import httpx
import pytest
import yaml

from ollama_exporter.records.errors import UserError
from ollama_exporter.web.config import WebConfigFile
from tests.support.programs import ROOT, eventually, free_port, require, running
from tests.support.prometheus import Prometheus
from tests.web.certificates import authority
from tests.web.serving import LARGE, ROUTES, client, get, serving

FILES = {"cert_file": "server.crt", "key_file": "server.key"}
MUTUAL = FILES | {"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": "ca.crt"}


def hashed(password, cost=4):
    return bcrypt.hashpw(password.encode(), bcrypt.gensalt(cost)).decode()


def admitted(address, tls=None, **options):
    try:
        return get(address, tls, **options).is_success
    except (httpx.TransportError, ssl.SSLError):
        return False


@pytest.fixture
def ca(tmp_path):
    made = authority(tmp_path)
    made.issue("server")
    return made


@pytest.fixture
def write(tmp_path):
    def write(text=None, **sections):
        (tmp_path / "web.yml").write_text(yaml.safe_dump(sections) if text is None else text)
        return tmp_path / "web.yml"

    return write


def tls_with(**changes):
    return yaml.safe_dump({"tls_server_config": FILES | changes})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rate_limit: {burst: 1}", "unsupported key 'rate_limit' in the file"),
        ("basic_auth_user:", "unsupported key 'basic_auth_user' .*supported: .*basic_auth_users"),
        ("- a", "the file must hold `key: value` lines"),
        ("basic_auth_users:\n\talice: hunter2", "not valid YAML at line 2"),
        ("basic_auth_users: {alice: 'hunter2", "not valid YAML"),
        ("[" * 5000, "not valid YAML"),
        ("#" * 2_000_000, "larger than 1 MiB"),
        ("basic_auth_users: {}\nbasic_auth_users: {}", "line 2 repeats a key"),
        ("basic_auth_users: {alice: hunter2}", "password of 'alice' is not a bcrypt hash.*htpasswd"),
        ("basic_auth_users: {alice: }", "password of 'alice' is not a bcrypt hash"),
        ("basic_auth_users:\n  alice:hunter2", "basic_auth_users must hold `key: value` lines"),
        ("basic_auth_users: {alice:hunter2}", "cannot hold a colon"),
        ("http_server_config: {http2: true}", "HTTP/2 is not supported"),
        ("http_server_config: {headers: {Server: x}}", "unsupported key 'Server' in headers"),
        ("http_server_config: {headers: {X-Frame-Options: x}}", "must be deny or sameorigin"),
        ('http_server_config: {headers: {X-XSS-Protection: "a\\r\\nb: c"}}', "one line of ASCII"),
        ("tls_server_config: {min_version: TLS13}", "needs cert_file"),
        (tls_with(cipher_suites=["TLS_AES_128_GCM_SHA256"]), "unsupported key 'cipher_suites'"),
        (tls_with(key="hunter2"), "unsupported key 'key'"),
        (tls_with(key_file="-----BEGIN hunter2"), "needs key_file, the path"),
        (tls_with(key_file="absent.key"), "cannot read .*absent.key: No such file"),
        (tls_with(key_file="ca.key"), "key values mismatch"),
        (tls_with(cert_file="web.yml"), "not a PEM certificate and its key"),
        (tls_with(min_version="TLS10"), "unsupported min_version 'TLS10'; use one of TLS12, TLS13"),
        (tls_with(min_version="TLS13", max_version="TLS12"), "min_version is above max_version"),
        (tls_with(client_auth_type="RequireAnyClientCert"), "unsupported client_auth_type"),
        (tls_with(client_auth_type="VerifyClientCertIfGiven"), "needs client_ca_file"),
        (tls_with(client_ca_file="ca.crt"), "do nothing without client_auth_type"),
        (tls_with(client_allowed_sans=["a"]), "do nothing without client_auth_type"),
        (tls_with(**MUTUAL | {"client_ca_file": "ca.key"}), "must hold PEM certificates"),
        (tls_with(**MUTUAL, client_allowed_sans=[]), "list of one or more names"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_one_line_that_quotes_no_secret(ca, write, text, message):
    with pytest.raises(UserError, match=f"web.yml: .*{message}") as raised:
        WebConfigFile(write(text))
    assert "\n" not in str(raised.value) and "hunter2" not in str(raised.value)


def test_an_encrypted_key_is_an_error_and_not_a_prompt(ca, write, tmp_path):
    encrypt = [
        "openssl",
        "pkey",
        "-in",
        "server.key",
        "-aes128",
        "-passout",
        "pass:abcd",
        "-out",
        "locked.key",
    ]
    subprocess.run(encrypt, cwd=tmp_path, check=True)
    with pytest.raises(UserError, match="key_file is encrypted"):
        WebConfigFile(write(tls_with(key_file="locked.key")))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_any_other(tmp_path, encoding):
    path = tmp_path / "web.yml"
    path.write_text(f"basic_auth_users:\r\n  007: {hashed('x')} \r\n", encoding)
    with serving(path) as address:
        assert admitted(address, auth=("007", "x")) and not admitted(address)


def test_the_packaged_example_loads(ca, tmp_path):
    example = shutil.copy(ROOT / "packaging/web-config.yml", tmp_path / "web.yml")
    with serving(example) as address:
        assert admitted(address, ca.client())


def test_passwords_and_headers_cover_every_path(write):
    headers = {"headers": {"X-Frame-Options": "deny"}, "http2": False}
    with serving(write(basic_auth_users={"alice": hashed("x")}, http_server_config=headers)) as address:
        for path in [*ROUTES, "/absent"]:
            reply = get(address, path=path)
            assert (reply.status_code, reply.headers["x-frame-options"]) == (401, "deny")
            assert reply.headers["www-authenticate"].startswith("Basic")


def test_only_a_users_own_password_passes(write):
    users = {"alice": hashed("pä:ss"), "bob": hashed("x" * 72).replace("$2b$", "$2y$")}
    with serving(write(basic_auth_users=users)) as address:
        for _ in ("hashed", "remembered"):
            assert admitted(address, auth=("alice", "pä:ss"))
            assert admitted(address, auth=("bob", "x" * 100))
            for wrong in [("alice", ""), ("bob", "pä:ss"), ("eve", "pä:ss"), ("alice", "pä:ss\0"), ("", "")]:
                assert get(address, auth=wrong).status_code == 401
        for header in [b"Basic", b"Basic !", b"Basic \xe4", b"Basic YWxpY2U=", b"Bearer YWxpY2U6cMOkOnNz"]:
            assert get(address, headers={"Authorization": header}).status_code == 401


def test_every_refusal_costs_the_same_whether_or_not_the_user_exists(write, monkeypatch):
    config = write(basic_auth_users={"cheap": hashed("x", 4), "dear": hashed("x", 7)})
    rounds = []
    for name in ("checkpw", "hashpw"):
        monkeypatch.setattr(bcrypt, name, lambda _, salt: rounds.append(2 ** int(salt[4:6])))
    with serving(config) as address:
        for user in ("cheap", "dear", "nobody"):
            rounds.clear()
            assert get(address, auth=(user, "wrong")).status_code == 401
            assert sum(rounds) == 2**7


def test_tls_is_the_only_way_in(ca, write):
    with serving(write(tls_server_config=FILES)) as address:
        assert get(address, ca.client(), "/large").content == LARGE
        assert not admitted(address)


def test_min_version(ca, write):
    old = ca.client()
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    with serving(write(tls_with())) as address:
        assert admitted(address, old)
        write(tls_with(min_version="TLS13"))
        assert admitted(address, ca.client()) and not admitted(address, old)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {"dns", "ip"}),
        ({"client_auth_type": "VerifyClientCertIfGiven"}, {"dns", "ip", "none"}),
        ({"client_allowed_sans": ["prometheus.example"]}, {"dns"}),
        ({"client_allowed_sans": ["::1"], "client_auth_type": "VerifyClientCertIfGiven"}, {"ip"}),
    ],
)
def test_client_certificates(ca, write, tmp_path, changes, expected):
    identities = {
        "dns": ca.issue("dns", "DNS:prometheus.example"),
        "ip": ca.issue("ip", "IP:::1"),
        "stranger": authority(tmp_path, "other").issue("stranger", "DNS:prometheus.example"),
        "none": None,
    }
    with serving(write(tls_server_config=MUTUAL | changes)) as address:
        assert {name for name, one in identities.items() if admitted(address, ca.client(one))} == expected


def test_a_certificate_rotates_without_a_gap(ca, write, tmp_path):
    new_ca = authority(tmp_path, "new-ca")
    renewed = new_ca.issue("renewed")
    with serving(write(tls_server_config=FILES)) as address:
        renewed.path.rename(tmp_path / "server.crt")
        assert admitted(address, ca.client())  # the key has not followed yet
        renewed.key.rename(tmp_path / "server.key")
        assert admitted(address, new_ca.client()) and not admitted(address, ca.client())


def test_a_changed_password_applies_to_open_connections(write):
    with (
        serving(write(basic_auth_users={"alice": hashed("old")})) as address,
        client(address, auth=("alice", "old")) as session,
    ):
        assert session.get("/metrics").is_success
        write(basic_auth_users={"alice": hashed("new")})
        assert session.get("/metrics").status_code == 401
        assert admitted(address, auth=("alice", "new"))


def test_new_tls_settings_end_open_connections(ca, write):
    with serving(write(tls_server_config=FILES)) as address, client(address, ca.client()) as session:
        session.get("/metrics")
        write(tls_server_config=MUTUAL)
        with pytest.raises((httpx.TransportError, ssl.SSLError)):
            session.get("/metrics")
            session.get("/metrics")


@pytest.mark.parametrize("damaged", ["", "{", tls_with(), None])
def test_a_damaged_file_keeps_the_protection_and_is_logged_once(ca, write, caplog, damaged):
    path = write(tls_server_config=FILES, basic_auth_users={"alice": hashed("x")})
    with serving(path) as address:
        path.unlink() if damaged is None else write(damaged)
        assert admitted(address, ca.client(), auth=("alice", "x"))
        assert get(address, ca.client()).status_code == 401
        assert caplog.text.count("the previous settings stay in force") == 1
        write(tls_server_config=FILES, basic_auth_users={"bob": hashed("x")})
        assert admitted(address, ca.client(), auth=("bob", "x"))


def test_a_real_prometheus_needs_its_certificate_and_its_password(ca, write, tmp_path):
    binary = require("prometheus", "apt-get install prometheus")
    ca.issue("prometheus", "DNS:prometheus.example")
    config = write(
        tls_server_config=MUTUAL | {"client_allowed_sans": ["prometheus.example"]},
        basic_auth_users={"prometheus": hashed("right")},
    )
    good = {
        "scheme": "https",
        "tls_config": {"ca_file": "ca.crt", "cert_file": "prometheus.crt", "key_file": "prometheus.key"},
        "basic_auth": {"username": "prometheus", "password": "right"},
    }
    jobs = {
        "good": good,
        "plain": good | {"scheme": "http"},
        "no-certificate": good | {"tls_config": {"ca_file": "ca.crt"}},
        "wrong-password": good | {"basic_auth": {"username": "prometheus", "password": "wrong"}},
    }
    own, log = f"127.0.0.1:{free_port()}", tmp_path / "prometheus.log"
    with serving(config) as (host, port):
        common = {"scrape_interval": "1s", "static_configs": [{"targets": [f"{host}:{port}"]}]}
        scrapes = [{"job_name": name, **common, **job} for name, job in jobs.items()]
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": scrapes}))
        with (
            running(
                [
                    binary,
                    "--config.file=prometheus.yml",
                    "--storage.tsdb.path=data",
                    f"--web.listen-address={own}",
                ],
                log,
                cwd=tmp_path,
            ),
            httpx.Client(base_url=f"http://{own}", trust_env=False) as session,
        ):
            query = Prometheus(f"http://{own}", log, session).query
            eventually(lambda: len(query("up")) == len(jobs) and query("ollama_up"), timeout=60)
            assert [series["metric"]["job"] for series in query("up == 1")] == ["good"]
