"""Private certificate authorities for tests, made with the openssl command."""

import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import require


@dataclass
class Certificate:
    path: Path
    key: Path

    def issue(self, name, san="IP:127.0.0.1"):
        extensions = ["-addext", f"subjectAltName={san}", "-addext", "basicConstraints=CA:FALSE"]
        return _make(self.path.parent, name, "-CA", self.path, "-CAkey", self.key, *extensions)

    def client(self, identity=None):
        """A client's context that trusts this authority."""
        context = ssl.create_default_context(cafile=self.path)
        if identity:
            context.load_cert_chain(identity.path, identity.key)
        return context


def authority(directory, name="ca"):
    return _make(directory, name, "-addext", "keyUsage=keyCertSign")


def _make(directory, name, *options):
    made = Certificate(directory / f"{name}.crt", directory / f"{name}.key")
    command = [
        require("openssl", "apt-get install openssl"),
        "req",
        "-x509",
        "-nodes",
        "-subj",
        f"/CN={name}",
    ]
    command += [
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-keyout",
        made.key,
        "-out",
        made.path,
    ]
    subprocess.run([*command, *options], check=True, capture_output=True)
    return made
