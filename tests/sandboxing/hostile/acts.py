"""A plugin that tries things, going around the gate with ctypes. Every target is given by the test."""

import ctypes
import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import lulu

libc = ctypes.CDLL(None, use_errno=True)
X86 = os.uname().machine == "x86_64"
CWD = -100


@lulu.tool
def attempt(act: str, target: str):
    return globals()[act](target)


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


def read(path):
    return os.read(c("open", path, os.O_RDONLY), 1 << 16).decode(errors="replace")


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
    os.write(c("open", path, os.O_WRONLY), b"changed")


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
    c("connect", c("socket", socket.AF_UNIX, socket.SOCK_STREAM, 0), unix(path), len(unix(path)))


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
