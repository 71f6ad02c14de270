"""The worker's entry: one tool for each operation that Lulu can use, and a notice for each that it cannot."""

import fnmatch
import functools
import gc
import hashlib
import json
import os
import re
import shlex
import urllib.parse
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from lulu_sandbox import api

from . import access, operations
from .document import Document, Unusable, decoded
from .operations import PLACEHOLDER, Operation
from .schemas import Schema, Schemas, brief, listed

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
LEGAL_NAME = re.compile(r"(?!.*__)[^\W_][\w.-]{0,127}")
DESCRIPTION_CHARS = 400
TOOLS_BYTES = 16 << 20  # For all schemas together, so that they fit into one message to the host.
DEFINITIONS_BYTES = 64 << 10  # For what one tool's schema refers to. It is less if there are many tools.
# A value of the wrong type, at any of the many places where one could be, raises one of the built-in errors.
MALFORMED = (AttributeError, TypeError, ValueError, LookupError, RecursionError, msgspec.MsgspecError)

lulu_notices: list[str] = []


@api.hookimpl
def lulu_tools() -> list[Schema]:
    gc.disable()  # Reading makes many objects and no cycles, so collections would only slow it.
    try:
        return Reader(json.loads(os.environ["LULU_OPENAPI"])).tools()
    except Unusable as error:
        lulu_notices[:] = [str(error)]
    except MALFORMED as error:
        lulu_notices[:] = [_why(error)]
    finally:
        gc.enable()
    return []


class Found(NamedTuple):
    method: str
    path: str
    item: Schema  # What the path's operations share.
    id: str
    tags: list[str]
    keys: list[operations.Key] | None


class Reader:
    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._server = config["server"] and access.address(config["server"])
        if config["server"] and not self._server:
            raise Unusable("its option server must be an address such as https://api.example.com/v1, with no login.")
        self._keys = access.chosen_keys(config["auth"]) if config["auth"] else None
        self._document = Document(config["file"], config["is_json"])
        self._schemas = Schemas(self._document)
        self._variables: dict[str, str] = {}
        self._advice: dict[str, None] = {}  # These notices come first, since they concern many operations.

    def tools(self) -> list[Schema]:
        every = _named(list(self._found()))
        chosen = self._chosen(every)
        # All operations count, so that choosing among them renames no secret.
        schemes = {key.scheme for found in every.values() for key in found.keys or ()}
        self._variables = access.variables(self._config["secret"], schemes)
        tools, size = [], 0
        for name, found in chosen.items():
            try:
                tools.append(self._tool(name, found, min(DEFINITIONS_BYTES, TOOLS_BYTES // 2 // len(chosen))))
            except (Unusable, *MALFORMED) as error:
                lulu_notices.append(f"The operation {name} is left out: {_why(error)}")
                continue
            if (size := size + len(tools[-1]["input_schema"])) > TOOLS_BYTES:
                raise Unusable(f"its schemas take more than {TOOLS_BYTES >> 20} MiB, the limit. {self._choose_fewer}")
        if not tools:
            raise Unusable(" ".join(["it has no operation that Lulu can use.", *self._advice, *lulu_notices[:3]]))
        if len(schemes) > 1:
            names = ", ".join(sorted(self._variables.values()))
            self._advice[f"It has several keys, so its option token is not used. Their secrets are {names}."] = None
        lulu_notices[:0] = self._advice
        return tools

    def _found(self) -> Iterator[Found]:
        document = self._document
        for path in (path for path in document.get("paths") or () if not path.startswith("x-")):
            try:
                item = document.resolved(document.get("paths", path))
                for method in (method for method in item if method in METHODS):
                    given = document.resolved(item[method])
                    security = given.get("security", document.get("security"))
                    keys = access.keys_of(document, security) if self._keys is None else self._keys
                    tags = [*map(str, listed(given.get("tags")))]
                    yield Found(method, path, item, str(given.get("operationId") or ""), tags, keys)
            except (Unusable, *MALFORMED) as error:
                lulu_notices.append(f"The path {path:.100} is left out: {_why(error)}")

    def _chosen(self, every: dict[str, Found]) -> dict[str, Found]:
        names = set() if self._config["operations"] else set(every)
        for pattern in self._config["operations"] or ():
            fits = re.compile(fnmatch.translate(pattern)).match
            matches = {name for name, found in every.items() if any(map(fits, [name, found.id, *found.tags]))}
            if not matches:
                self._advice[f"Its option operations has {pattern}, which is no operation's id or tag."] = None
            names |= matches
        if len(names) > (most := self._config["most_operations"]):
            raise Unusable(f"it has {len(names):,} operations, and the limit is {most:,}. {self._choose_fewer}")
        return {name: found for name, found in every.items() if name in names}

    def _tool(self, name: str, found: Found, room: int) -> Schema:
        document, method = self._document, found.method.upper()
        given = document.resolved(found.item[found.method])
        if not found.path.startswith("/"):
            raise Unusable("its path does not start with a slash.")
        servers = given.get("servers") or decoded(found.item.get("servers")) or document.get("servers")
        server = self._server or access.server_of(servers)
        operation = Operation(method, found.path, server, found.keys or [], operations.accepted(document, given), {})
        fields, required = operations.read(document, operation, given, decoded(found.item.get("parameters")))
        schema = self._schemas.whole(fields, required, room)
        if found.keys is None:
            cure = self._configure("auth=header:NAME")
            self._advice[f"It signs in by a scheme that Lulu lacks, so no key is sent. For a header: {cure}"] = None
        if server is None:
            self._advice[self._no_server] = None
        summary, words = (brief(str(given.get(key) or ""), DESCRIPTION_CHARS) for key in ("summary", "description"))
        route = f"{'Deprecated. ' * (given.get('deprecated') is True)}{method} {found.path:.300}"
        return {
            "name": name,
            "description": "\n".join(dict.fromkeys(filter(None, [summary, words, route]))),
            "input_schema": json.dumps(schema, separators=(",", ":")),
            "execute": _executing(operation, self._variables, self._no_server),
            "permissions": server and self._route(operation, server),
        }

    def _route(self, operation: Operation, server: str) -> Schema:
        """What the host needs in order to tell which tags the operation takes."""
        secrets = []
        for key in operation.keys:
            variable = self._variables[key.scheme]
            if access.takes_stand_in(key, server):
                secrets.append(variable)
                continue
            cause = "in the query" if key.place == "query" else "over plain HTTP"
            grant = shlex.join(["lulu", "grant", self._config["plugin"], f"env:{variable}"])
            advice = f"Its key goes {cause}, where a stand-in cannot work. To send the real {variable}: {grant}"
            self._advice[advice] = None
        url = urllib.parse.urlsplit(server)
        path, _, written = operation.path.partition("#")[0].partition("?")
        parameters, fields = operation.parameters.values(), re.split("[&;]", written)
        # An argument may fill a field that is written in the path. One that fills its name can make it any field.
        filled = [field.partition("=")[0] for field in fields if PLACEHOLDER.search(field)]
        names = ["_method" if "{" in name else name for name in filled]
        return {
            "server": url.netloc + url.path,
            "port": url.port or access.PORTS[url.scheme],
            "secrets": secrets,
            "method": operation.method,
            "path": url.path + PLACEHOLDER.sub("*", path),
            "fixed": "&".join(field for field in fields if not PLACEHOLDER.search(field)),
            "query": "&".join([*names, *(each.name for each in parameters if each.place == "query")]),
            "headers": " ".join(each.name for each in parameters if each.place == "header"),
            "has_body": operation.body is not None,
        }

    def _configure(self, option: str) -> str:
        return shlex.join(["lulu", "plugins", "configure", self._config["plugin"], option])

    @functools.cached_property
    def _no_server(self) -> str:
        return f"The file gives no whole address for its server. Set one with: {self._configure('server=URL')}"

    @functools.cached_property
    def _choose_fewer(self) -> str:
        return f"Choose some with: {self._configure('operations=ID,TAG')}"


def _executing(operation: Operation, variables: dict[str, str], no_server: str) -> object:
    async def execute(input: dict[str, Any], config: object) -> object:
        from .calling import call  # httpx is slow to import, and a worker may only list its tools.

        if operation.server is None:
            raise api.ToolError(no_server)
        return await call(operation, operation.server, input, variables)

    return execute


def _named(every: list[Found]) -> dict[str, Found]:
    """Name the operations. Those that would share a name get a hash, so that no name depends on the file's order."""

    def legal(found: Found) -> str:
        if LEGAL_NAME.fullmatch(found.id):
            return found.id
        words = (re.findall(r"[A-Za-z0-9][A-Za-z0-9.-]*", text) for text in (found.id, f"{found.method} {found.path}"))
        return "_".join(next(filter(None, words)))[:128]

    names = [*map(legal, every)]
    counts, ids = Counter(names), Counter(found.id for found in every)
    named = {}
    for name, found in zip(names, every, strict=True):
        if counts[name] > 1 and not (name == found.id and ids[name] == 1):
            mark = hashlib.sha256(ascii([found.method, found.path]).encode()).hexdigest()[:8]
            name = f"{name[:119].rstrip('_')}_{mark}"
        named[name] = found
    return named


def _why(error: Exception) -> str:
    return str(error) if isinstance(error, Unusable) else f"it does not have the form that OpenAPI gives ({error})."
