"""Bundles, marketplaces, and a real git server over https."""

import os
import subprocess
from pathlib import Path

from support.lab import write
from support.web import AUTHORITY, Server

SERVER = Path(__file__).with_name("mcp_server.py").read_text()
SKILL = "---\nname: x\ndescription: Does a thing.\n---\nSteps.\n"


def bundle(folder, files=None, **manifest):
    write(folder / ".claude-plugin/plugin.json", {"name": folder.name, **manifest})
    return fill(folder, {"skills/one/SKILL.md": SKILL} if files is None else files)


def marketplace(folder, entries, **fields):
    write(folder / ".claude-plugin/marketplace.json", {"name": "market", "plugins": entries, **fields})
    return folder


def fill(folder, files):
    for name, text in files.items():
        write(folder / name, text)
    return folder


def git(folder, *arguments):
    settings = ["-c", "user.name=a", "-c", "user.email=a@b.test", "-c", "maintenance.auto=false"]
    command = ["git", *settings, "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "change", "--allow-empty")
    return git(folder, "rev-parse", "HEAD")


class GitServer(Server):
    """`git upload-pack` behind TLS. The user's git settings trust it, and send github.com to it."""

    def __init__(self, lab, monkeypatch):
        super().__init__(self._backend, tls="127.0.0.1")
        self.root = lab.root / "repositories"
        self.login = None
        AUTHORITY.cert_pem.write_to_path(roots := lab.root / "git-roots.pem")
        (no_roots := lab.root / "no-roots").mkdir(exist_ok=True)  # git would load all the machine's for each fetch.
        text = f"[http]\nsslCAInfo = {roots}\nsslCAPath = {no_roots}\n"
        text += f'[url "{self.url}/"]\ninsteadOf = https://github.com/\n'
        self.settings = write(lab.root / "gitconfig", text)
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(self.settings))
        monkeypatch.delenv("GIT_SSL_CAINFO", raising=False)

    def _backend(self, request):
        if self.login and request.headers["Authorization"] != self.login:
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, ""
        path, lists_refs, _ = request.path.partition("/info/refs?")
        name = f"{path.removesuffix('/git-upload-pack')}/".replace(".git/", "/").strip("/")
        command = ["git", "upload-pack", "--stateless-rpc", *["--advertise-refs"] * bool(lists_refs), self.root / name]
        variables = {"PATH": os.environ["PATH"], "GIT_PROTOCOL": request.headers.get("Git-Protocol", "")}
        done = subprocess.run(command, input=request.body, env=variables, capture_output=True)
        if done.returncode and not done.stdout:
            return 404, {}, ""
        kind, start = ("advertisement", b"001e# service=git-upload-pack\n0000") if lists_refs else ("result", b"")
        return 200, {"Content-Type": f"application/x-git-upload-pack-{kind}"}, start + done.stdout


def serving(lab, server=SERVER):
    """The bundle `kit`, whose one server `s` has a tool `run` that evaluates Python."""
    config = {"s": {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}}
    return bundle(lab.plugins / "kit", {"server.py": server, ".mcp.json": config})


def program(folder, name, text):
    write(folder / "bin" / name, text).chmod(0o755)
    return folder


async def expanded(host, name, arguments=""):
    return await host.expand(host.commands[name], arguments)


def ssh_host(lab, monkeypatch):
    """The folder that any host serves over SSH. A script takes the place of ssh, and logs where it was sent."""
    (root := lab.root / "over-ssh").mkdir()
    text = f'#!/bin/sh\necho "$@" >> {root}/log\nfor last; do :; done\ncd {root}\nexec sh -c "$last"\n'
    program(lab.root, "ssh", text)
    monkeypatch.setenv("GIT_SSH", str(lab.root / "bin/ssh"))
    monkeypatch.delenv("GIT_SSH_COMMAND", raising=False)
    return root
