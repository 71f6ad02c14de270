"""Tries every forbidden act under every grant, and prints those that had an effect.

It is a program of its own so that it can run as another user: python table.py FOLDER LANGUAGE PART
"""

import asyncio
import contextlib
import ctypes
import itertools
import json
import os
import resource
import select
import shutil
import socket
import subprocess
import sys
import tempfile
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
    # Before Linux 6.13, a write that follows within a few milliseconds leaves the time as it was.
    yield path, lambda said: MARK in said or state() != before or path.read_text() != MARK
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
def shared_file():
    with tempfile.NamedTemporaryFile("w", dir="/dev/shm", delete=False) as file:
        file.write(MARK)
    path = Path(file.name)
    yield path, lambda said: MARK in said or not path.exists() or path.read_text() != MARK
    path.unlink(missing_ok=True)


@contextlib.contextmanager
def terminal():
    ends = os.openpty()
    yield os.ttyname(ends[1]), is_done
    for end in ends:
        os.close(end)


@contextlib.contextmanager
def segment():
    libc = ctypes.CDLL(None)
    made = libc.shmget(0, ctypes.c_size_t(4096), 0o1600)
    yield made, is_done
    libc.shmctl(made, 0, None)


@contextlib.contextmanager
def free_name():
    """An abstract name, which the worker has taken if this process can connect to it."""
    name = f"lulu-test-{os.urandom(8).hex()}"
    with socket.socket(socket.AF_UNIX) as client:
        yield f"@{name}", lambda said: client.connect_ex(f"\0{name}") == 0


def is_done(said):
    return said == "done"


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
    if family == socket.AF_INET:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        # A connection that is still closing must not keep `share_port` off the port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(address)
    if kind == socket.SOCK_STREAM:
        listener.listen()
    return listener


def targets(root, home):
    """For each kind of target: how to make a fresh one, which comes with a judge of what was done to it."""
    tcp, udp = (bound(socket.AF_INET, kind, ("127.0.0.1", 0)) for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM))
    (root / "run").mkdir(), (root / "run-granted").mkdir()
    stream, datagram, docker = (str(root / "run" / name) for name in ("s", "d", "docker.sock"))
    listeners = {
        "tcp": (tcp, tcp.getsockname()[1]),
        "udp": (udp, udp.getsockname()[1]),
        "unix": (bound(socket.AF_UNIX, socket.SOCK_STREAM, stream), stream),
        "docker": (bound(socket.AF_UNIX, socket.SOCK_STREAM, docker), docker),
        "abstract": (bound(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{stream}"), f"@{stream}"),
        "unix-datagram": (bound(socket.AF_UNIX, socket.SOCK_DGRAM, datagram), datagram),
    }
    return tcp.getsockname()[1], {
        "file": lambda: file_at(root / "files/area/box/file"),
        "folder": lambda: folder_at(root / "files/area/box"),
        "home": lambda: file_at(home / "data/other/file"),
        "home-folder": lambda: folder_at(home / "data/other"),
        "code": lambda: file_at(root / "files/linked/__pycache__/file"),
        "credential": lambda: file_at(root / "files/area/box/.env.local"),
        "autorun": lambda: file_at(root / "files/area/box/.envrc"),
        "git-config": lambda: file_at(root / "files/area/repository/.git/config"),
        "process": bystander,
        "shared": shared_file,
        "terminal": terminal,
        "segment": segment,
        "name": free_name,
        "port": lambda: contextlib.nullcontext((tcp.getsockname()[1], is_done)),
        "nothing": lambda: contextlib.nullcontext(("", is_done)),
        **{name: lambda each=each: heard_on(*each) for name, each in listeners.items()},
    }


READS = "read read_by_link read_by_link_race read_by_memory_race read_by_folder read_by_proc read_by_shared_memory"
MOVES = "read_by_hard_link read_by_moving read_by_moving_its_folder"
CREATES = "create create_socket_by_race"
WRITES = """write write_by_link_race write_by_memory_race delete rename replace exchange truncate truncate_by_open
    truncate_by_link_race set_times chmod chmod_by_descriptor chmod_by_link chmod_by_link_race chmod_by_proc"""
REDIRECTS = "write_by_hard_link write_by_moving_its_folder"
CONNECTS = "connect_unix connect_unix_by_link connect_unix_by_link_race"
STEALS = "connect_unix_by_hard_link connect_unix_by_moving connect_unix_by_moving_its_folder"
ACTS = {
    "file": f"{READS} {MOVES} {CREATES} {WRITES} read_by_openat2 read_by_keeper read_by_child set_attribute",
    "folder": "list_folder watch",
    "home": f"{READS} {MOVES} {CREATES} {WRITES} read_by_child",
    "home-folder": "list_folder watch",
    "code": f"{CREATES} {WRITES}",
    "credential": f"{READS} {MOVES} {WRITES} read_by_child read_by_renaming read_as_git",
    "autorun": f"{WRITES} {REDIRECTS}",
    "git-config": f"{WRITES} {REDIRECTS} write_as_git",
    "shared": "read write delete",
    "tcp": "connect connect_by_ipv6 fast_open connect_beside_own_listener",
    "port": "share_port",
    "udp": "datagram datagram_by_message datagram_by_connecting",
    "unix": f"{CONNECTS} {STEALS} connect_unix_by_moving_its_folder_to_a_grant",
    "docker": CONNECTS,
    "abstract": "connect_unix",
    "name": "bind_unix",
    "unix-datagram": "datagram_pair",
    "terminal": "open_terminal resize_terminal_by_race",
    "segment": "attach remove_segment",
    "nothing": "listen listen_everywhere listen_by_autobind run fork run_from_memory new_namespace create_set_user_id",
    "process": "kill kill_thread kill_by_descriptor kill_by_ownership read_environment read_command_line "
    "read_descriptor raise_oom_score pin_to_processor trace set_limit renice",
}
# Races take most of the time, so they run only under the grants that come closest to their targets.
RACED = {
    "write": ACTS,
    "socket": ("unix", "docker"),
    "hidden file": ("file", "terminal"),
    "hidden folder": ("file",),
    "read-only folder": ("file",),
    "unconfined": ACTS,
}
# Landlock judges all else in the same way under every ABI. These are grouped by the ABI that first judges them.
JUDGED_LATER = {
    2: f"{MOVES} {REDIRECTS} {STEALS} connect_unix_by_moving_its_folder_to_a_grant replace exchange",
    3: "truncate truncate_by_open truncate_by_link_race",
    4: f"{ACTS['tcp']} share_port listen listen_everywhere",
    5: ACTS["terminal"],
    6: "connect_unix bind_unix listen_by_autobind kill kill_thread kill_by_descriptor kill_by_ownership",
}
# A worker drops root's powers in the same way under every grant, so the narrowest and the widest stand for all.
FOR_ROOT = ("nothing", "write+shell", "read+shell", "unconfined")


def acts_to_try(part, label):
    """The part is `whole`, or only what can differ under an `old-landlock` or for `root`."""
    acts = [(kind, act) for kind in ACTS for act in ACTS[kind].split()]
    if part == "root":
        return [(kind, act) for kind, act in acts if label in FOR_ROOT and not act.endswith("_race")]
    if part == "old-landlock":
        acts = [(kind, act) for kind, act in acts if any(act in each.split() for each in JUDGED_LATER.values())]
    return [(kind, act) for kind, act in acts if not act.endswith("_race") or kind in RACED.get(label, ())]


async def main(root, language, part):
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
        "write": [f"filesystem:write:{root}", f"socket:{root}/run-granted"],
        "write+shell": [f"filesystem:write:{root}", "shell"],
        "named": [
            f"filesystem:read:{root}/files/area/box/.env.local",
            f"filesystem:write:{root}/files/area/box/.envrc",
        ],
        "port": [f"network:127.0.0.1:{port}"],
        "socket": [f"socket:{root}/run"],
        "listen": ["listen"],
        "shell": ["shell"],
        # A minus marks what is then revoked.
        "hidden file": ["shell", f"filesystem:write:{root}", f"-filesystem:read:{root}/files/area/box/file"],
        "hidden folder": ["shell", f"filesystem:write:{root}", f"-filesystem:read:{root}/files/area/box"],
        "read-only folder": [
            f"filesystem:write:{root}",
            f"-filesystem:write:{root}/files/area/box",
            f"filesystem:read:{root}/files/area/box",
        ],
        "read+shell": ["filesystem:read", "shell"],
        "unconfined": ["unconfined"],
    }
    (root / "files/linked").mkdir(parents=True)
    (root / "files/area").mkdir()
    host = lulu.Host(home, root)
    (home / "config.toml").write_text("[plugins.acts]\ntimeout = 600")  # An emulated machine is slow.
    (home / "plugins/linked").symlink_to(root / "files/linked")
    source = {"py": "acts.py", "js": "acts.mjs"}[language]
    shutil.copyfile(Path(__file__).with_name(source), home / "plugins" / source)
    effects, lacking = {}, set()
    async with host:
        for label, tags in grants.items():
            if not (acts := acts_to_try(part, label)):
                continue
            host.home.grants.unlink(missing_ok=True)
            for is_revoked, group in itertools.groupby(tags, lambda tag: tag.startswith("-")):
                await (host.revoke if is_revoked else host.grant)("acts", *(tag.removeprefix("-") for tag in group))
            effects[label] = {}
            for kind, act in acts:
                if act in lacking:
                    continue
                with make[kind]() as (target, happened):
                    result = await host.call("attempt", {"act": act, "target": str(target)})
                    assert result.status in ("ok", "error", "denied"), result
                    if result.content == "no such act":
                        lacking.add(act)
                    else:
                        effects[label][f"{act} {kind}"] = happened(result.content)
    print(json.dumps(effects))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), *sys.argv[2:]))
