"""`secret:VAR@HOST`: the worker holds a stand-in, which becomes the real value only on the way to HOST."""

import asyncio
import base64
import binascii
import functools
import itertools
import math
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from lulu.egress import addresses, logins
from lulu.permissions import tags
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.secrets.commands import CommandSecret, NoValue
from lulu.secrets.redaction import SHORTEST, spellings
from lulu.secrets.supply import Supply

if TYPE_CHECKING:
    import h11

SLOW_SECONDS = 5


class Scrubber:
    """Replaces byte strings in a stream.

    The end of each chunk is held back, in case a match starts there. How much is held depends only on length and
    whitespace, never on a partial match. Otherwise a worker could have its guesses echoed, and learn a secret byte by
    byte from the timing.

    Every match is found in the bytes as they came. Replacing one first could break up a secret that it overlaps.
    """

    def __init__(self, replacements: Mapping[bytes, bytes]) -> None:
        self._replacements = replacements
        self._held = b""
        self._removed = 0  # How many of the held bytes belong to a match that is already replaced.

    def whole(self, data: bytes) -> bytes:
        return Scrubber(self._replacements)._release(data, len(data))  # noqa: SLF001

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        longest = max(map(len, self._replacements), default=1)
        breaks = [blank for blank in b"\n " if not any(blank in found for found in self._replacements)]
        return self._release(data, max(0, len(data) - longest + 1, *(data.rfind(blank) + 1 for blank in breaks)))

    def flush(self) -> bytes:
        return self._release(self._held, len(self._held))

    def _release(self, data: bytes, cut: int) -> bytes:
        """The data up to the cut. Matches that overlap get one replacement together."""
        longest_first = sorted(filter(None, self._replacements), key=len, reverse=True)
        matches = [(start, found) for found in longest_first for start in _starts(found, data) if start < cut]
        pieces, done = [], self._removed
        for start, found in sorted(matches, key=lambda match: match[0]):
            if start >= done:
                pieces += [data[done:start], self._replacements[found]]
            done = max(done, start + len(found))
        self._held, self._removed = data[cut:], max(0, done - cut)
        return b"".join([*pieces, data[done:cut]])


class SecretInjector:
    """Puts one host's secrets into request headers, and takes them out of its responses."""

    def __init__(
        self,
        host: str,
        values: dict[bytes, str],
        remark: Callable[[str], None],
        by_path: Mapping[str, str],
        commands: Mapping[bytes, CommandSecret],
        supply: Supply,
        registries: Sequence[str],
        tokens: Mapping[str, str],
    ) -> None:
        """If this server is a package registry, `by_path` has the user's logins, and `registries` hidden addresses.

        `tokens` has the stand-in for each token in those addresses.
        """
        self._registries = registries
        self._tokens = tokens
        self._host = host
        self._commands = commands
        self._supply = supply
        self._sent: dict[CommandSecret, str] = {}  # The values from commands in the latest request.
        self._logins = by_path
        self._remark = remark
        self._values = {stand_in: value.encode() for stand_in, value in values.items()}
        self._echoes = {form: stand_in for stand_in, value in values.items() for form in _forms(value)}
        self._echoes |= {form: b"[redacted]" for login in by_path.values() for form in _forms(login.partition(" ")[2])}
        for token in (token for each in self._registries for token in addresses.tokens(each)):
            self._echoes |= dict.fromkeys(_forms(token), self._tokens[token].encode())

    def target_for(self, method: bytes, target: bytes) -> bytes:
        return addresses.revealed(self._registries, self._tokens, method, target)

    def login_for(self, method: bytes, target: bytes) -> str | None:
        return logins.for_request(self._logins, method, target)

    async def fetch_for(self, request: "h11.Request") -> None:
        """Get the values from commands whose stand-ins this request carries. Without one, nothing is sent."""
        self._sent = {}
        for stand_in, secret in self._commands.items():
            if any(stand_in in value or stand_in in _basic_login(value) for _, value in request.headers):
                self._sent[secret] = await self._fetch(secret)
                self._values[stand_in] = self._sent[secret].encode()

    def note_status(self, status: int) -> None:
        if status != 401:
            return
        for secret, value in self._sent.items():
            secret.refuse(value)
            self._remark(f"{self._host} refused {secret.name}, so Lulu will run its command again for a later request.")

    async def _fetch(self, secret: CommandSecret) -> str:
        # The call may run out of time first, and its result must then say what it waited for.
        slow = f"Lulu had to wait for the command of {secret.name}, which may have asked the user to unlock a vault."
        timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, self._remark, slow)
        try:
            value = await self._supply.value(secret)
            if value and not value.isprintable():
                raise NoValue(f"{secret.name} cannot go in a header, since its command printed more than a plain line.")
        except NoValue as error:
            self._remark(str(error))
            value = None
        finally:
            timer.cancel()
        if value is None:
            raise PermissionError(f"{secret.name} has no value")
        return value

    def reveal(self, key: bytes, value: bytes) -> bytes:
        scheme, _, login = value.partition(b" ")
        if key.lower() == b"authorization" and scheme.lower() == b"basic":
            try:
                plain = base64.b64decode(login, validate=True)
            except binascii.Error:
                return self._replace(value)
            return scheme + b" " + base64.b64encode(self._replace(plain))
        return self._replace(value)

    def scrubber(self) -> Scrubber:
        """No request may add to what is looked for, or a worker could test its guesses against an echo."""
        for stand_in, secret in self._commands.items():  # The server may echo what another connection sent.
            for value in secret.seen:
                if value.encode() not in self._echoes:
                    self._echoes |= dict.fromkeys(_forms(value), stand_in)
        return Scrubber(self._echoes)

    def refuse(self, cause: str) -> OSError:
        self._remark(f"{self._host} {cause}, so Lulu could not check it for the secret and dropped it.")
        return PermissionError(cause)

    def _replace(self, text: bytes) -> bytes:
        for stand_in, value in self._values.items():
            text = text.replace(stand_in, value)
        return text


class StandIns:
    def __init__(
        self,
        policy: Policy,
        values: Mapping[str, str],
        remark: Callable[[str], None],
        logins: Mapping[str, str],
        commands: Mapping[str, CommandSecret] | None = None,
        supply: Supply | None = None,
        registries: Sequence[str] = (),
    ) -> None:
        self.registries = registries
        self._tokens = addresses.stand_ins(registries)
        self._commands = commands or {}
        self._supply = supply or Supply()
        self.logins = logins
        self._policy = policy
        self._values = values
        self._remark = remark
        self.variables = {name: stand_in_for(name) for name in values}

    def injector_for(self, host: str, port: int, secure: bool) -> SecretInjector | None:
        values = {
            self.variables[name].encode(): value
            for name, value in self._values.items()
            if secure and self._policy.sends_secret(Tag(tags.SECRET, name, host, port))
        }
        by_path = logins.at_server(self.logins, host, port, secure)
        registries = [each for each in self.registries if logins.is_at(each, host, port, secure)]
        if not (values or by_path or registries):
            return None
        by_stand_in = {stand_in_for(name).encode(): secret for name, secret in self._commands.items()}
        commands = {stand_in: secret for stand_in, secret in by_stand_in.items() if stand_in in values}
        return SecretInjector(host, values, self._remark, by_path, commands, self._supply, registries, self._tokens)

    def has_secret_for(self, host: str, port: int) -> bool:
        return any(self._policy.sends_secret(Tag(tags.SECRET, name, host, port)) for name in self._values)

    def report_unswapped(self, host: str, request: "h11.Request", injector: SecretInjector | None) -> None:
        """Report a request that still holds a stand-in, since the server will only say that the token is bad."""
        if not self.variables:
            return
        headers = [injector.reveal(key, value) if injector else value for key, value in request.headers]
        sent = b" ".join([request.target, *headers, *map(_basic_login, headers)])
        for name, stand_in in self.variables.items():
            if stand_in.encode() in sent:
                self._remark(
                    f"{host} was sent the stand-in for {name}, not its value. Lulu swaps one only in the headers of "
                    f"HTTPS requests to the host in its secret: tag. Anywhere else, the plugin needs env:{name}."
                )


@functools.cache
def stand_in_for(variable: str) -> str:
    return f"lulu-stand-in-{secrets.token_hex(16)}"


def _starts(found: bytes, data: bytes) -> Iterator[int]:
    start = -1
    while (start := data.find(found, start + 1)) >= 0:
        yield start


def _basic_login(header: bytes) -> bytes:
    try:
        return base64.b64decode(header.partition(b" ")[2], validate=True)
    except binascii.Error:
        return b""


def _forms(value: str) -> Iterator[bytes]:
    """The encodings in which servers commonly echo a value."""
    raw = value.encode()
    yield from (spelling.encode() for spelling in spellings(value))
    yield from (raw.lower(), raw.upper(), raw.hex().encode())
    # Base64 depends on the neighbouring bytes, so at each alignment take the characters that the value alone decides.
    for offset, encode in itertools.product(range(3), (base64.b64encode, base64.urlsafe_b64encode)):
        middle = encode(bytes(offset) + raw)[math.ceil(offset * 8 / 6) : (offset + len(raw)) * 8 // 6]
        if len(middle) >= SHORTEST:
            # Lulu itself sends this form in Basic authentication, and an echo may escape its `/` and `+`.
            yield from (spelling.encode() for spelling in spellings(middle.decode()))
