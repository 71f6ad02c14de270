"""Packages: registries on loopback, and published ones that tests run."""

import base64
import fcntl
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from lulu.storage.files import file_lock
from support.examples import LASTING_CACHE
from support.web import Server

REAL_ENVIRONMENT = dict(os.environ)  # Tests change the roots, the home and the registry.
NO_NODE = "no Node.js of that version is installed, and `.ci/run` needs micromamba to install one"


def wheel(name, version, files, metadata=""):
    """Its file name and its bytes."""
    info = f"{name}-{version}.dist-info"
    files = {
        **{path.replace("INFO", info): text for path, text in files.items()},
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return f"{name}-{version}-py3-none-any.whl", data.getvalue()


def python_index(files, monkeypatch):
    def answer(request):
        name = request.path.rstrip("/").rpartition("/")[2]
        links = "".join(
            f'<a href="/{file}">{file}</a>' for file in files if file.startswith(f"{name.replace('-', '_')}-")
        )
        return files.get(name) or (200 if links else 404, {"Content-Type": "text/html"}, links)

    server = Server(answer)
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server.url}/simple")
    return server


def archive(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def npm_registry(fields, files, lab, monkeypatch):
    """It has one package, with this package.json."""
    packed = archive({f"package/{name}": text for name, text in {"package.json": json.dumps(fields), **files}.items()})

    def answer(request):
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode()
        release = {**fields, "dist": {"tarball": f"{server.url}/{fields['name']}/-/x.tgz", "integrity": integrity}}
        tags = {"latest": "1.0.0", "xmas": "1.0.0", "9" * 20: "1.0.0"}  # npm takes neither of the last two for a range.
        listing = {"name": fields["name"], "dist-tags": tags, "versions": {"1.0.0": release}}
        return packed if request.path.endswith(".tgz") else listing

    server = Server(answer)
    monkeypatch.setenv("npm_config_registry", server.url)
    monkeypatch.setenv("npm_config_cache", str(lab.root / "npm"))
    return server


def npm_installed(*packages):
    """A folder with these published packages, which lasts from one run to the next."""
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    folder = LASTING_CACHE / "+".join(packages).replace("/", "-")
    folder.mkdir(parents=True, exist_ok=True)
    with file_lock(folder / "lock", fcntl.LOCK_EX):
        if not (folder / "complete").exists():
            options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder]
            subprocess.run(["npm", "install", *options, *packages], env=REAL_ENVIRONMENT, check=True, timeout=170)
            (folder / "complete").touch()
    return folder


def node_version(node):
    return tuple(map(int, subprocess.check_output([node, "-p", "process.versions.node"]).split(b".")))


def use_node(monkeypatch, fits):
    """Put first on the PATH a Node whose version fits: one that `.ci/run` installs, or the machine's."""
    for node in filter(None, [*sorted(LASTING_CACHE.glob("nodejs*/bin/node")), shutil.which("node")]):
        if fits(node_version(node)):
            return monkeypatch.setenv("PATH", os.path.dirname(node), prepend=os.pathsep)
    pytest.skip(NO_NODE)
