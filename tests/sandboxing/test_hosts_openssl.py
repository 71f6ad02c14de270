"""The host's own OpenSSL obeys no file that a plugin or a clone could have written."""

import os
import subprocess

import pytest

from support.lab import write

SETTINGS = "openssl_conf = a\n[a]\nproviders = b\n[b]\ndefault = c\nplanted = d\n[c]\nactivate = 1\n[d]\nactivate = 1\n"


@pytest.mark.parametrize("place", ["project", "relative", "granted", "modules", "trusted"])
def test_openssl_loads_a_library_only_from_a_trusted_place(lab, place):
    code = f'__attribute__((constructor)) void run() {{ creat("{(ran := lab.outside / "ran")}", 0600); }}'
    source = write(lab.outside / "planted.c", f"#include <fcntl.h>\n{code}")
    folder = lab.outside / "openssl" if place in ("granted", "trusted") else lab.project
    subprocess.run(["cc", "-shared", "-fPIC", "-o", (library := write(folder / "planted.so", b"")), source], check=True)
    if place == "granted":
        lab.tool("a", "return 1")
        lab.run("grant", "a", f"filesystem:write:{folder}")
    if place == "modules":
        variables = {"OPENSSL_CONF": str(write(lab.outside / "openssl.cnf", SETTINGS)), "OPENSSL_MODULES": str(folder)}
    else:
        settings = write(folder / "openssl.cnf", f"{SETTINGS}module = {library}\n")
        variables = {"OPENSSL_CONF": settings.name if place == "relative" else str(settings)}
    lab.run("plugins", "list", env={**os.environ, **variables}, fresh=True)
    assert ran.exists() == (place == "trusted")
