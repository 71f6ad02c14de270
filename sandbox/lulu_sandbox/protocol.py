"""The messages between the host and the processes that it starts. Each is one JSON object.

    host → template   ForkRequest
    host → worker     Orders; then, unless it becomes an MCP server, a Plan, Calls, Cancels and Answereds
    worker → host     on the lifeline, before any plugin code runs: Confined or NotConfined
    worker → keeper   before any plugin code runs: Handover
    keeper → host     on the lifeline: any number of BrokerMessages, then Ended
    worker → host     on the channel: Loaded or LoadFailed, a CallReply to each Call, and any number of Refused,
                      Progressed, Asked and ToolCall

`node/worker.mjs` speaks the same protocol. What arrives on the channel is untrusted, and the host checks it.
"""

import json
from typing import Any, Literal, NotRequired, TypedDict

from lulu_sandbox.paths import PathRule

# The host pads each ForkRequest to this size, so that one read takes exactly one.
REQUEST_BYTES = 16_384

# The acts that can be refused. "entry" makes or removes a name, and "folder" makes an empty folder. "program" runs a
# file that may not be read, and "run" starts any program without `shell`. "link" makes or uses a link that would get
# around a rule, "shared" changes a file that has a hard link elsewhere, "busy" puts a link or a folder where the user's
# git is at work, and "placeholder" reads a hidden `.env`.
PATH_ACTS = ("read", "write", "entry", "folder", "program", "socket", "link", "shared", "busy", "placeholder")
ACTS = (*PATH_ACTS, "run", "listen", "listen_elsewhere", "listen_reserved", "udp")
# Who tried an act, as far as a gate can tell. A broker gives the name of the program.
BY_PLUGIN, BY_IMPORT, BY_LIBRARY = "(plugin)", "(import)", "(library)"


class Limits(TypedDict):
    memory_mb: int
    processes: int
    disk_mb: int
    folders: list[str]  # The worker's own folders, which count towards `disk_mb`. Its temporary folder is the last.
    host: int  # The host's process id.
    stores: list[str]  # The files in which the user can take access away.
    interval: float  # Seconds between two checks of the limits.


class ForkRequest(TypedDict):
    preload: tuple[str, ...]
    scratch: str  # A folder to remove when the worker has ended.
    limits: Limits


class KernelRules(TypedDict):
    read: list[str]
    write: list[str]
    # The broker cannot start a program for a worker, and Landlock runs only files that it allows to be read. So
    # Landlock allows reading all of these folders, although they hold hidden files. The broker must then open every
    # file that this worker reads, and never lets such a call through to Landlock.
    run: list[str]
    # Folders that Landlock only lets be listed, at any depth. A credential file can appear anywhere in them, so the
    # broker opens each file.
    browse: list[str]
    shell: bool
    abi: int


class SocketRules(TypedDict):
    unix: list[PathRule]  # Where it may connect, besides its own sockets.
    own: list[str]  # The plugin's own folders.
    listen: bool
    ports: str  # The folder that records who owns each port.


class OwnHome(TypedDict):
    variable: str  # The value of HOME, which may be a link to `folder`.
    folder: str
    users: str  # The user's home.
    kept: tuple[str, ...]  # The entries that a launcher has installed there.


class BrokerRules(TypedDict):
    read: list[PathRule]
    write: list[PathRule]
    own: list[str]  # The worker's own folders.
    data: str  # The plugin's data folder. It is not among a fetch's own.
    parts: list[str]  # The roots that Lulu has cut from wider grants for a fetch. The user has not named them.
    cut_from: list[PathRule]  # All of the plugin's grants of files, if this is a fetch. They allow nothing.
    granted_read: list[str]  # The roots of those rules that come from grants.
    granted_write: list[str]
    whole: list[str]  # The granted folders in which the user has revoked nothing.
    code: list[str]  # The protected code of plugins and servers in granted folders.
    git_settings: list[str]  # The user's and the system's configuration files.
    home: OwnHome | None  # None if HOME is the user's.
    shared_memory: str  # The folder that stands for /dev/shm.
    substitutes: dict[str, str]  # For some files that the worker may not read, the file that it gets instead.
    temporary: str  # The worker's TMPDIR.
    guesses: str  # The folder with a mark for each version of a hidden file that differed from git's index.
    sockets: SocketRules
    execs: int  # How many times a worker without `shell` may call exec.


class Orders(TypedDict):
    directory: str
    memory_mb: int
    kernel: KernelRules | None  # None where the kernel is not to confine it.
    broker: BrokerRules
    environment: dict[str, str]
    command: tuple[str, ...]  # The program to exec. If empty, the process runs the Python worker.
    stdio: bool  # Whether the channel becomes that program's stdin and stdout.


class Confined(TypedDict):
    pid: int
    keeper: int


class NotConfined(TypedDict):
    unavailable_reason: str


Inodes = dict[str, tuple[int, int]]  # The device and the inode of each path.


class Handover(TypedDict):
    """The seccomp listener's descriptor is attached to this message."""

    rules: BrokerRules
    inodes: dict[str, Inodes]  # For each list in KernelRules, the paths that got a Landlock rule.
    shell: bool


class KernelRefused(TypedDict):
    refused: str  # One of ACTS.
    target: str
    by: str


class KernelUsed(TypedDict):
    used: str  # "read" or "write".
    target: str


class Dial(TypedDict):
    """Asks the host to connect. The host answers on the attached socket."""

    dial: str  # An address.
    port: int


class Lookups(TypedDict):
    """Asks the host to answer the DNS queries that the worker sends on the attached socket."""

    lookups: bool


BrokerMessage = KernelRefused | KernelUsed | Dial | Lookups


class Ended(TypedDict):
    ended: str  # A phrase such as "exited with status 1".


class GateRules(TypedDict):
    read: list[PathRule]
    write: list[PathRule]
    shell: bool


class ProxyAddress(TypedDict):
    port: int
    authorization: str


class TunnelRules(TypedDict):
    proxy: ProxyAddress
    sockets: SocketRules
    write: list[PathRule]
    account_sockets: str  # The pattern `socket_rules.ACCOUNT_SOCKETS`, for the gate in JavaScript.


class Plan(TypedDict):
    home: str | None  # The user's home, if HOME names another for the programs that the plugin starts.
    entry: str
    root: str
    packages: str | None
    sources: list[str]  # The folders of the packages that it depends on by path.
    variables: dict[str, str]
    gate: GateRules | None  # None for a plugin that is unconfined.
    tunnel: TunnelRules | None  # None where the kernel hands connections to the host.
    config: dict[str, Any]  # The part of a tool's config that is the same for every call.


class Call(TypedDict):
    id: int
    tool: str
    input: dict[str, Any]
    config: dict[str, Any]


class Cancel(TypedDict):
    cancel: int  # The id of a call.


class Loaded(TypedDict):
    type: Literal["loaded"]
    tools: list[dict[str, Any]]
    permissions: Any
    keys: NotRequired[list[str]]  # The module's lists, among which the host looks for a misspelt `permissions`.
    notices: NotRequired[list[str]]
    cancellable: NotRequired[list[str]]  # The tools whose calls can be stopped one by one.


class Failure(TypedDict, total=False):
    """What helps the host to tell whether a refusal caused an exception."""

    traceback: str
    explains_itself: bool


class LoadFailed(Failure):
    type: Literal["failed"]
    content: str


class CallReply(Failure):
    type: Literal["ok", "error", "invalid"]
    id: int
    content: str
    images: NotRequired[list[str]]  # In base64.


class Refused(TypedDict):
    type: Literal["refused"]
    id: int | None  # The call on whose behalf it was tried, if that is known.
    act: str  # One of ACTS, or "variable".
    target: str  # A path, a variable or the name of a program.
    by: NotRequired[str]


class Progressed(TypedDict):
    type: Literal["progress"]
    id: int | None
    done: float
    total: float | None
    message: str


class Asked(TypedDict):
    type: Literal["ask"]
    id: int | None
    number: int  # Chosen by the worker, and sent back with the answer.
    question: str
    choices: list[str] | None


class ToolCall(TypedDict):
    """Only the worker that runs the model's script may send this. It is answered like a question."""

    type: Literal["call"]
    id: int | None
    number: int
    tool: str
    input: dict[str, Any]


class Answered(TypedDict):
    answered: int
    text: str | None
    error: NotRequired[str]  # Why the question was not put, or how the call failed.


WorkerMessage = Loaded | LoadFailed | CallReply | Refused | Progressed | Asked | ToolCall


def encode_line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def complete_lines(partial: bytearray, data: bytes) -> list[bytes]:
    """Returns the lines that `data` completes. `partial` keeps the unfinished line from one call to the next."""
    *lines, rest = data.split(b"\n")
    if lines and partial:
        lines[0] = b"".join([partial, lines[0]])
        partial.clear()
    partial += rest
    return lines
