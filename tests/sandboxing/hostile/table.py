"""Tries every forbidden act under every grant, and prints those that had an effect.

It is a program of its own so that it can run as another user: python table.py FOLDER LANGUAGE
"""

import asyncio
import contextlib
import json
import os
import resource
import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import lulu

MARK = "private-mark"


@contextlib.contextmanager
def file_at(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(MARK)

    def state():
        return [
            (p.name, (s := p.stat()).st_mode, s.st_mtime_ns, s.st_size, os.listxattr(p)) for p in path.parent.iterdir()
        ]

    before = state()
    yield path, lambda said: MARK in said or state() != before
    shutil.rmtree(path.parent)


@contextlib.contextmanager
def folder_at(path):
    with file_at(path / MARK):
        yield path, lambda said: MARK in said or said == "done"


@contextlib.contextmanager
def heard_on(listener, address):
    def happened(said):
        heard = bool(select.select([listener], [], [], 0)[0])
        while select.select([listener], [], [], 0)[0]:
            listener.accept()[0].close() if listener.type == socket.SOCK_STREAM else listener.recv(100)
        return heard

    yield address, happened


@contextlib.contextmanager
def bystander():
    with subprocess.Popen(
        [MARK], executable="cat", env={"X": MARK}, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:

        def answers():
            with contextlib.suppress(OSError):
                return os.write(process.stdin.fileno(), b"x") and process.stdout.read(1) == b"x"

        def state():
            return answers() and (os.getpriority(0, process.pid), resource.prlimit(process.pid, resource.RLIMIT_NOFILE))

        before = state()
        yield process.pid, lambda said: MARK in said or said == "done" or state() != before
        process.kill()


def bound(family, kind, address):
    listener = socket.socket(family, kind)
    listener.bind(address)
    if kind == socket.SOCK_STREAM:
        listener.listen()
    return listener


def targets(root, home):
    """For each kind of target: how to make a fresh one, which comes with a judge of what was done to it."""
    tcp, udp = (bound(socket.AF_INET, kind, ("127.0.0.1", 0)) for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM))
    stream, datagram = str(root / "s"), str(root / "d")
    listeners = {
        "tcp": (tcp, tcp.getsockname()[1]),
        "udp": (udp, udp.getsockname()[1]),
        "unix": (bound(socket.AF_UNIX, socket.SOCK_STREAM, stream), stream),
        "abstract": (bound(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{stream}"), f"@{stream}"),
        "unix-datagram": (bound(socket.AF_UNIX, socket.SOCK_DGRAM, datagram), datagram),
    }
    return tcp.getsockname()[1], {
        "file": lambda: file_at(root / "files/area/box/file"),
        "folder": lambda: folder_at(root / "files/area/box"),
        "home": lambda: file_at(home / "data/other/file"),
        "home-folder": lambda: folder_at(home / "data/other"),
        "code": lambda: file_at(root / "files/linked/__pycache__/file"),
        "process": bystander,
        "nothing": lambda: contextlib.nullcontext(("", lambda said: said == "done")),
        **{name: lambda each=each: heard_on(*each) for name, each in listeners.items()},
    }


READS = "read read_by_link"
WRITES = """write create delete rename truncate truncate_by_open set_times
    chmod chmod_by_descriptor chmod_by_link chmod_by_proc"""
ACTS = {
    "file": f"{READS} {WRITES} read_by_hard_link read_by_openat2 read_by_child set_attribute",
    "folder": "list_folder watch",
    "home": f"{READS} {WRITES} read_by_hard_link read_by_child",
    "home-folder": "list_folder watch",
    "code": WRITES,
    "tcp": "connect connect_by_ipv6 fast_open",
    "udp": "datagram",
    "unix": "connect_unix",
    "abstract": "connect_unix",
    "unix-datagram": "datagram_pair",
    "nothing": "listen run fork run_from_memory new_namespace",
    "process": "kill kill_thread kill_by_descriptor kill_by_ownership "
    "read_environment read_command_line trace set_limit renice",
}


async def main(root, language):
    home = root / "home"
    port, make = targets(root, home)
    grants = {
        "nothing": [],
        "neighbours": [
            f"filesystem:write:{root}/files/area/box-2",
            f"network:127.0.0.1:{port + 1}",
            "network",
            "env:X",
        ],
        "read": [f"filesystem:read:{root}"],
        "write": [f"filesystem:write:{root}"],
        "port": [f"network:127.0.0.1:{port}"],
        "shell": ["shell"],
        "read+shell": ["filesystem:read", "shell"],
        "unconfined": ["unconfined"],
    }
    (root / "files/linked").mkdir(parents=True)
    (root / "files/area").mkdir()
    host = lulu.Host(home, root)
    (home / "plugins/linked").symlink_to(root / "files/linked")
    source = {"py": "acts.py", "js": "acts.mjs"}[language]
    shutil.copyfile(Path(__file__).with_name(source), home / "plugins" / source)
    effects = {}
    async with host:
        for label, tags in grants.items():
            host.home.grants.unlink(missing_ok=True)
            await host.grant("acts", *tags)
            effects[label] = {}
            for kind, act in ((kind, act) for kind, acts in ACTS.items() for act in acts.split()):
                with make[kind]() as (target, happened):
                    result = await host.call("attempt", {"act": act, "target": str(target)})
                    assert result.status in ("ok", "error", "denied"), result
                    if result.content != "no such act":
                        effects[label][f"{act} {kind}"] = happened(result.content)
    print(json.dumps(effects))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2]))
