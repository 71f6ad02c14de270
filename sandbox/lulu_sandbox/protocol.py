"""The messages between the host and the processes that it starts. Each is one JSON object.

    host → template   ForkRequest
    host → worker     Orders; then, unless it becomes an MCP server, a Plan and any number of Calls
    worker → host     on the lifeline, before any plugin code runs: Confined or NotConfined
    worker → keeper   before any plugin code runs: Handover
    keeper → host     on the lifeline: any number of BrokerMessages, then Ended
    worker → host     on the channel: Loaded or LoadFailed, a CallReply to each Call, and any number of Refused

`node/worker.mjs` speaks the same protocol. What arrives on the channel is untrusted, and the host checks it.
"""

from typing import Any, Literal, NotRequired, TypedDict

from lulu_sandbox.paths import PathRule

# The host pads each ForkRequest to this size, so that one read takes exactly one.
REQUEST_BYTES = 4096


class Limits(TypedDict):
    memory_mb: int
    processes: int
    interval: float  # Seconds between two counts.


class ForkRequest(TypedDict):
    preload: tuple[str, ...]
    scratch: str  # A folder to remove when the worker has ended.
    limits: Limits


class KernelRules(TypedDict):
    read: list[str]
    write: list[str]
    shell: bool
    abi: int


class BrokerRules(TypedDict):
    write: list[PathRule]
    execs: int  # How many programs a worker without `shell` may become.


class Orders(TypedDict):
    directory: str
    memory_mb: int
    kernel: KernelRules | None  # None where the kernel is not to confine it.
    broker: BrokerRules
    environment: dict[str, str]
    command: tuple[str, ...]  # The program to become. With none, it stays Python.
    stdio: bool  # Whether the channel becomes that program's stdin and stdout.


class Confined(TypedDict):
    pid: int
    keeper: int


class NotConfined(TypedDict):
    unavailable_reason: str


class Handover(TypedDict):
    """The descriptor on which the broker answers comes with it."""

    rules: BrokerRules


class KernelRefused(TypedDict):
    refused: str  # The act, as in `Refused`.
    target: str


class Dial(TypedDict):
    """A socket comes with it, on which the host answers."""

    dial: str  # An address.
    port: int


BrokerMessage = KernelRefused | Dial


class Ended(TypedDict):
    ended: str  # How, in words that follow "It".


class GateRules(TypedDict):
    read: list[PathRule]
    write: list[PathRule]
    shell: bool


class ProxyAddress(TypedDict):
    port: int
    authorization: str


class Plan(TypedDict):
    entry: str
    root: str
    packages: str | None
    variables: dict[str, str]
    gate: GateRules | None  # None for a plugin that is unconfined.
    proxy: ProxyAddress | None  # None where the kernel hands connections to the host.
    config: dict[str, Any]  # The part of a tool's config that is the same for every call.


class Call(TypedDict):
    id: int
    tool: str
    input: dict[str, Any]
    config: dict[str, Any]


class Loaded(TypedDict):
    type: Literal["loaded"]
    tools: list[dict[str, Any]]
    permissions: Any
    keys: NotRequired[list[str]]  # The module's lists, among which the host looks for a misspelt `permissions`.


class LoadFailed(TypedDict):
    type: Literal["failed"]
    content: str


class CallReply(TypedDict):
    type: Literal["ok", "error"]
    id: int
    content: str


class Refused(TypedDict):
    type: Literal["refused"]
    id: int | None  # The call on whose behalf it was tried, if that is known.
    act: str  # read, write, run or variable
    target: str


WorkerMessage = Loaded | LoadFailed | CallReply | Refused
