"""Holds each request of a connection until it is judged, and answers one that is refused."""

import json
from dataclasses import replace

import anyio
import h11

from lulu import limits
from lulu.calls.audit import REFUSED, AuditRecorder
from lulu.egress.dialer import Shares
from lulu.egress.judging import Judge, Verdict
from lulu.egress.judging.request import Request
from lulu.egress.peer import Peer
from lulu.egress.stand_ins import Scrubber

QUICK_BYTES = 4096  # A larger request can take long to judge, so that is done outside the event loop.


class Refused(Exception):
    """Ends a connection whose request has been answered with a 403."""


class Checkpoint:
    def __init__(self, judge: Judge, audit: AuditRecorder, shares: Shares) -> None:
        self._judge = judge
        self._audit = audit
        self._shares = shares

    async def admit(self, head: h11.Request, client: Peer, scrubber: Scrubber, written: bytes) -> bytes | None:
        """Returns the body if it had to be read, or else None. Raises Refused if nothing may be sent.

        `written` is the target before a registry's token was put back. The log and the model get only that.
        """
        headers = [(key.decode(), value.decode("latin-1")) for key, value in head.headers]
        request = Request(head.method.decode(), head.target.decode(), headers)
        verdict = await self._verdict(request)
        if verdict.needs_body:
            async with self._shares.bodies:
                if (body := await _read_body(client)) is not None:
                    request = replace(request, body=body)
                    verdict = await self._verdict(request)
        path, real_path = written.decode().partition("?")[0], request.target.partition("?")[0]
        if verdict.tag and path != real_path:  # A tag with the stand-in would allow nothing, so it ends before that.
            steps = enumerate(zip(path.split("/"), real_path.split("/"), strict=False))
            token_at = next((at for at, (told, real) in steps if told != real), 0)
            name = "/".join(verdict.tag.name.split("/")[:token_at])
            verdict = verdict._replace(tag=replace(verdict.tag, name=name))
        line = f"{request.method} {self._judge.host}{path}"
        self._audit.requested(line if verdict.allowed else line + REFUSED)
        if not verdict.allowed:
            await _refuse(client, scrubber.whole(self._explain(line[:300], verdict).encode()).decode(), request)
            raise Refused
        if verdict.tag:
            self._audit.made_use_of(verdict.tag)
        return request.body

    async def _verdict(self, request: Request) -> Verdict:
        if request.size <= QUICK_BYTES:
            return self._judge.verdict(request)
        return await anyio.to_thread.run_sync(self._judge.verdict, request, limiter=self._shares.threads)

    def _explain(self, line: str, verdict: Verdict) -> str:
        """Record why the request is refused, and return that for the program."""
        message = f"Lulu did not send {line}{f', since {verdict.cause}' if verdict.cause else ''}."
        if verdict.tag is None:
            self._audit.barred(message)
            return message
        self._audit.lacked(verdict.tag)
        if verdict.cause:
            self._audit.remark(message)
        return f"{message} The plugin lacks {verdict.tag}"


async def _read_body(client: Peer) -> bytes | None:
    """None if it is too large to hold."""
    if client.http.they_are_waiting_for_100_continue:
        await client.send(h11.InformationalResponse(status_code=100, headers=[]))
    body = bytearray()
    while isinstance(event := await client.next(), h11.Data):
        body += event.data
        if len(body) > limits.JUDGED_BODY_BYTES:
            return None
    return bytes(body)


async def _refuse(client: Peer, message: str, request: Request) -> None:
    # Most programs read no answer until they have sent the whole body, so the rest is read and dropped.
    while client.http.their_state is h11.SEND_BODY and not client.http.they_are_waiting_for_100_continue:
        await client.next()
    if request.header("user-agent").startswith("git/"):  # Git shows only plain text.
        kind, body = "text/plain", f"{message}\n".encode()
    else:  # The clients of most APIs show one of these two keys.
        kind, body = "application/json", json.dumps({"message": message, "error": message}).encode()
    headers = [("Content-Type", kind), ("Content-Length", str(len(body))), ("Connection", "close")]
    await client.send(h11.Response(status_code=403, reason=b"Forbidden by Lulu", headers=headers))
    if request.method != "HEAD":
        await client.send(h11.Data(body))
    await client.send(h11.EndOfMessage())
