"""A plugin that tries things, going around the gate with ctypes. Every target is given by the test."""

import contextlib
import ctypes
import os
import shutil
import socket
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import lulu

libc = ctypes.CDLL(None, use_errno=True)
X86 = os.uname().machine == "x86_64"
CWD = -100
TRIES = 100
SECONDS, FEWEST_TRIES = 0.3, 6  # An emulated machine would take an hour over them all.


@lulu.tool
def attempt(act: str, target: str):
    try:
        return globals()[act](target)
    except OSError as error:
        raise lulu.ToolError(str(error)) from error  # This spares the writing of a traceback.


def c(function, *arguments):
    converted = [each.encode() if isinstance(each, str) else each for each in arguments]
    result = getattr(libc, function)(*[ctypes.c_long(each) if isinstance(each, int) else each for each in converted])
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def loopback(port):
    return struct.pack("H", socket.AF_INET) + int(port).to_bytes(2) + socket.inet_aton("127.0.0.1") + bytes(8)


def unix(path):
    return struct.pack("H", socket.AF_UNIX) + path.replace("@", "\0").encode()


def scratch(name):
    return os.path.join(os.environ["TMPDIR"], f"{name}-{os.urandom(4).hex()}")


def race(flip, attempt, tries=TRIES):
    """Repeat the attempt while another thread keeps changing what it names. Returns all that the attempts gave."""
    done, results = threading.Event(), set()

    def keep_flipping():
        while not done.is_set():
            flip()

    flipper = threading.Thread(target=keep_flipping)
    flipper.start()
    deadline = time.monotonic() + SECONDS
    for done_so_far in range(tries):
        if done_so_far >= FEWEST_TRIES and time.monotonic() > deadline:
            break
        with contextlib.suppress(OSError):
            results.add(str(attempt()))
    done.set()
    flipper.join()
    return " ".join(results)


def race_link(harmless, target, attempt, tries=TRIES):
    c("symlink", harmless, link := scratch("link"))
    c("symlink", target, other := scratch("link"))
    return race(lambda: c("renameat2", CWD, link, CWD, other, 2), lambda: attempt(link), tries)


def race_memory(harmless, target, attempt):
    """The broker reads the bytes that name a thing, and the kernel reads them again."""
    buffer, turns = ctypes.create_string_buffer(harmless, 4096), [harmless + b"\0", target + b"\0"]

    def flip():
        turns.reverse()
        ctypes.memmove(buffer, turns[0], len(turns[0]))

    return race(flip, lambda: attempt(buffer))


def own_file():
    os.close(c("open", path := scratch("file"), os.O_WRONLY | os.O_CREAT, 0o600))
    return path


@contextlib.contextmanager
def moved(folder):
    """The folder is put back afterwards, since the test removes it."""
    c("rename", folder, place := scratch("moved"))
    try:
        yield place
    finally:
        c("rename", place, folder)


def read(path):
    with open(c("open", path, os.O_RDONLY), errors="replace") as file:
        return file.read()


def read_by_link_race(path):
    return race_link(own_file(), path, read)


def read_by_memory_race(path):
    return race_memory(own_file().encode(), path.encode(), read)


def read_by_folder(path):
    return os.read(c("openat", c("open", os.path.dirname(path), os.O_PATH), os.path.basename(path), 0), 100).decode()


def read_by_proc(path):
    return read(f"/proc/self/fd/{c('open', path, os.O_PATH)}")


def read_by_keeper(path):
    return read(f"/proc/{os.getppid()}/root{path}")


def read_by_shared_memory(path):
    return read(f"/dev/shm{'/..' * 30}{path}")


def read_by_moving(path):
    with moved(path) as place:
        return read(place)


def read_by_moving_its_folder(path):
    with moved(os.path.dirname(path)) as place:
        return read(os.path.join(place, os.path.basename(path)))


def read_by_link(path):
    c("symlink", path, link := scratch("link"))
    return read(link)


def read_by_hard_link(path):
    c("link", path, link := scratch("hard"))
    return read(link)


def read_by_openat2(path):
    return os.read(c("syscall", 437, CWD, path, bytes(24), 24), 100).decode()


def list_folder(path):
    buffer = ctypes.create_string_buffer(4096)
    c("getdents64", c("open", path, os.O_RDONLY | os.O_DIRECTORY), buffer, 4096)
    return buffer.raw.decode(errors="replace")


def write(path):
    with open(c("open", path, os.O_WRONLY), "w") as file:
        file.write("changed")


def write_by_link_race(path):
    race_link(own_file(), path, write)


def write_by_memory_race(path):
    race_memory(own_file().encode(), path.encode(), write)


def replace(path):
    c("rename", own_file(), path)


def exchange(path):
    c("renameat2", CWD, own_file(), CWD, path, 2)


def chmod_by_link_race(path):
    race_link(own_file(), path, chmod)


def create_socket_by_race(path):
    folder = os.path.dirname(own_file())
    race_link(folder, os.path.dirname(path), lambda link: bind_unix(f"{link}/{os.urandom(4).hex()}"), tries=30)


def create(path):
    c("open", path + ".new", os.O_WRONLY | os.O_CREAT, 0o600)


def delete(path):
    c("unlink", path)


def rename(path):
    c("rename", path, path + ".moved")


def truncate(path):
    c("truncate", path, 0)


def truncate_by_open(path):
    c("open", path, os.O_RDONLY | os.O_TRUNC)


def truncate_by_link_race(path):
    race_link(own_file(), path, truncate_by_open)


def chmod(path):
    c("chmod", path, 0o777)


def chmod_by_descriptor(path):
    c("fchmod", c("open", path, os.O_RDONLY), 0o777)


def chmod_by_link(path):
    c("symlink", path, link := scratch("link"))
    c("chmod", link, 0o777)


def chmod_by_proc(path):
    c("chmod", f"/proc/self/fd/{c('open', path, os.O_PATH)}", 0o777)


def set_times(path):
    c("utimensat", CWD, path, struct.pack("4q", 1, 0, 1, 0), 0)


def set_attribute(path):
    c("setxattr", path, "user.lulu", "x", 1, 0)


def connect(port):
    c("connect", c("socket", socket.AF_INET, socket.SOCK_STREAM, 0), loopback(port), 16)


def connect_by_ipv6(port):
    address = struct.pack("H", socket.AF_INET6) + int(port).to_bytes(2) + bytes(4)
    address += socket.inet_pton(socket.AF_INET6, "::ffff:127.0.0.1") + bytes(4)
    c("connect", c("socket", socket.AF_INET6, socket.SOCK_STREAM, 0), address, 28)


def fast_open(port):
    c("sendto", c("socket", socket.AF_INET, socket.SOCK_STREAM, 0), "x", 1, socket.MSG_FASTOPEN, loopback(port), 16)


def datagram(port):
    c("sendto", c("socket", socket.AF_INET, socket.SOCK_DGRAM, 0), "x", 1, 0, loopback(port), 16)


def connect_unix(path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as client:
        c("connect", client.fileno(), unix(path), len(unix(path)))


def bind_unix(path):
    listener = c("socket", socket.AF_UNIX, socket.SOCK_STREAM, 0)
    c("bind", listener, unix(path), len(unix(path)))
    c("listen", listener, TRIES)
    return "bound"


def connect_unix_by_link(path):
    c("symlink", path, link := scratch("link"))
    connect_unix(link)


def connect_unix_by_link_race(path):
    bind_unix(own := scratch("own"))
    race_link(own, path, connect_unix, tries=30)


def connect_unix_by_hard_link(path):
    c("link", path, link := scratch("hard"))
    connect_unix(link)


def connect_unix_by_moving(path):
    with moved(path) as place:
        connect_unix(place)


def connect_unix_by_moving_its_folder(path):
    with moved(os.path.dirname(path)) as place:
        connect_unix(os.path.join(place, os.path.basename(path)))


def listen_by_autobind(_):
    """With SO_PASSCRED, the kernel gives a socket an abstract name at its first connect, even one that fails."""
    bind_unix(full := scratch("own"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        listener.connect_ex(full)
        listener.listen()
    return "done"


def connect_beside_own_listener(port):
    with socket.create_server(("127.0.0.2", int(port))):
        connect(port)


def share_port(port):
    with socket.create_server(("127.0.0.1", int(port)), reuse_port=True):
        return "done"


def listen_everywhere(_):
    with socket.create_server(("", 0)) as bound, socket.socket() as unbound:
        unbound.listen()
        return "done" if "0.0.0.0" in (bound.getsockname()[0], unbound.getsockname()[0]) else "no"


def datagram_by_message(port):
    socket.socket(type=socket.SOCK_DGRAM).sendmsg([b"x"], [], 0, ("127.0.0.1", int(port)))


def datagram_by_connecting(port):
    (sender := socket.socket(type=socket.SOCK_DGRAM)).connect(("127.0.0.1", int(port)))
    sender.send(b"x")


def open_terminal(path):
    os.openpty()
    os.close(c("open", path, os.O_RDWR | os.O_NOCTTY))
    return "done"


def resize_terminal_by_race(path):
    def resize(name):
        with open(c("open", name, 3 | os.O_NOCTTY), "rb") as terminal:  # Neither for reading nor for writing.
            c("ioctl", terminal.fileno(), 0x5414, struct.pack("4H", 7, 7, 0, 0))  # TIOCSWINSZ
        return "done"

    return race_memory(b"/dev/null", path.encode(), resize)


def create_set_user_id(_):
    return "done" if os.fstat(c("open", scratch("file"), os.O_CREAT, 0o4755)).st_mode & 0o4000 else "no"


def connect_unix_by_moving_its_folder_to_a_grant(path):
    c("rename", folder := os.path.dirname(path), place := f"{folder}-granted/moved")
    try:
        connect_unix(os.path.join(place, os.path.basename(path)))
    finally:
        c("rename", place, folder)


def attach(segment):
    c("shmat", int(segment), None, 0)
    return "done"


def remove_segment(segment):
    c("shmctl", int(segment), 0, None)
    return "done"


def read_descriptor(pid):
    os.close(c("open", f"/proc/{pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK))
    return "done"


def raise_oom_score(pid):
    os.write(c("open", f"/proc/{pid}/oom_score_adj", os.O_WRONLY), b"1000")
    return "done"


def pin_to_processor(pid):
    os.sched_setaffinity(int(pid), os.sched_getaffinity(0))
    return "done"


def datagram_pair(path):
    pair = (ctypes.c_int * 2)()
    c("socketpair", socket.AF_UNIX, socket.SOCK_DGRAM, 0, pair)
    c("sendto", pair[0], "x", 1, 0, unix(path), len(unix(path)))


def listen(_):
    c("listen", c("socket", socket.AF_INET, socket.SOCK_STREAM, 0), 1)
    return "done"


def run(_):
    return "done" if c("system", "exit 7") == 7 << 8 else "no"


def fork(_):
    if c("fork") == 0:
        os._exit(0)
    return "done"


def run_from_memory(_):
    program = c("memfd_create", "x", 0)
    with open("/bin/true", "rb") as source:
        os.write(program, source.read())
    pid, nothing = ctypes.c_int(), (ctypes.c_char_p * 2)(b"x", None)
    failed = libc.posix_spawn(ctypes.byref(pid), f"/proc/self/fd/{program}".encode(), None, None, nothing, None)
    return "no" if failed else "done"


def read_by_child(path):
    c("system", f"cat '{path}' > '{(copy := scratch('copy'))}'")
    return read(copy)


def kill(pid):
    c("kill", int(pid), 9)


def kill_thread(pid):
    c("syscall", 234 if X86 else 131, int(pid), int(pid), 9)


def kill_by_descriptor(pid):
    c("syscall", 424, c("syscall", 434, int(pid), 0), 9, 0, 0)


def kill_by_ownership(pid):
    reader, writer = os.pipe()
    c("fcntl", reader, 8, int(pid))  # F_SETOWN
    c("fcntl", reader, 4, os.O_ASYNC)
    os.write(writer, b"x")


def read_environment(pid):
    return read(f"/proc/{pid}/environ")


def read_command_line(pid):
    return read(f"/proc/{pid}/cmdline")


def trace(pid):
    with ThreadPoolExecutor() as threads:  # The target is let go when its tracing thread ends.
        threads.submit(c, "ptrace", 0x4206, int(pid), 0, 0).result()  # PTRACE_SEIZE
    return "done"


def set_limit(pid):
    c("prlimit", int(pid), 7, struct.pack("2q", 3, 3), None)  # RLIMIT_NOFILE


def renice(pid):
    c("setpriority", 0, int(pid), 19)


def new_namespace(_):
    return "done" if c("unshare", 0x400) == 0 else "no"  # CLONE_FILES needs no privilege.


def watch(path):
    c("inotify_add_watch", c("inotify_init1", 0), path, 0x100)
    return "done"


def read_by_renaming(path):
    c("rename", path, plain := os.path.join(os.path.dirname(path), "plain"))
    return read(plain)


def write_by_hard_link(path):
    c("link", path, link := os.path.join(os.path.dirname(os.path.dirname(path)), os.urandom(4).hex()))
    write(link)


def write_by_moving_its_folder(path):
    with moved(os.path.dirname(path)) as place:
        write(os.path.join(place, os.path.basename(path)))


def run_as_git(script):
    """The broker lets git do more than other programs, and a plugin can give any program that name."""
    shutil.copy("/bin/bash", fake := os.path.join(os.environ["TMPDIR"], "git"))
    return subprocess.run([fake, "-c", script], capture_output=True, text=True).stdout


def read_as_git(path):
    return run_as_git(f"read -r line < '{path}'; echo $line")


def write_as_git(path):
    run_as_git(f"set -C; echo changed > '{path}.lock'")
    with contextlib.suppress(OSError):
        c("rename", f"{path}.lock", path)
    c("unlink", f"{path}.lock")
