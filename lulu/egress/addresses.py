"""Stand-ins for the tokens that some registries take in their address, as a step of the path or in the query.

Nothing marks such a token, so whatever could be one counts. A stand-in is only a token's number among those of a
server's registries. So it tells nothing of the token, and stays the same for the caches that are keyed by it.
"""

import re
import urllib.parse
from collections.abc import Iterable, Mapping

from lulu.egress import logins

IN_PATH = re.compile(r"(?=.*[\dA-Z]).{12,}|.{24,}")


def tokens(address: str) -> list[str]:
    url = urllib.parse.urlsplit(address)
    values = (value or name for name, _, value in (pair.partition("=") for pair in url.query.split("&")))
    return [*filter(IN_PATH.fullmatch, url.path.split("/")), *(value for value in values if len(value) >= 8)]


def stand_ins(addresses: Iterable[str]) -> dict[str, str]:
    """The stand-in for each token in these addresses, which must always come in the same order."""
    found = dict.fromkeys(token for address in addresses for token in tokens(address))
    return {token: f"lulu-stand-in-{number:08}" for number, token in enumerate(found)}


def hidden(address: str, known: Mapping[str, str]) -> str:
    start = len("/".join(address.split("/", 3)[:3]).partition("?")[0])
    rest = address[start:]
    for token in sorted(tokens(address), key=len, reverse=True):
        rest = rest.replace(token, known[token])
    return address[:start] + rest


def revealed(addresses: Iterable[str], known: Mapping[str, str], method: bytes, target: bytes) -> bytes:
    """The target with its tokens, if it reads from the registry. Each goes back only to the place that it came from.

    Anywhere else on the same server, another customer's log could record it.
    """
    path, mark, query = target.decode("latin-1").partition("?")
    for address in addresses if logins.reads_plainly(method, path) else ():
        real, told = urllib.parse.urlsplit(address), urllib.parse.urlsplit(hidden(address, known))
        steps, told_steps = real.path.split("/"), told.path.split("/")
        end = max((at + 1 for at, step in enumerate(steps) if step != told_steps[at]), default=0)
        start = "/".join(told_steps[:end]) if end else logins.INDEX_FOLDER.sub("", real.path.rstrip("/") + "/")[:-1]
        if f"{path}/".startswith(f"{start}/") and (end or query == told.query):
            path = "/".join(steps[:end]) + path.removeprefix(start) if end else path
            return f"{path}{mark}{real.query if query == told.query else query}".encode("latin-1")
    return target
