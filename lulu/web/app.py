"""The routes, and the guard before them.

The token travels in a header, and never in a cookie: a browser would send that to every port of this machine.
"""

import asyncio
import hmac
import re
import socket
from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders, QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lulu import limits
from lulu.common import loopback
from lulu.common.display import ZONE, safe
from lulu.errors import LuluError, describe
from lulu.web import controls, zone
from lulu.web.actions import ACTIONS
from lulu.web.actions.forms import Done, require_same_plugin
from lulu.web.render import Renderer
from lulu.web.site import Site
from lulu.web.views import VIEWS

KINDS = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}
# These are small, and no browser may keep them. So they are read once, and not in a thread for each request.
STATIC = {
    file.name: (file.read_bytes(), KINDS[file.suffix])
    for file in Path(__file__).with_name("static").iterdir()
    if file.suffix in KINDS
}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
REVISION = "Lulu-Revision"
IMAGE = re.compile(r"\w{1,100}/\w{1,100}\.(png|jpeg|gif|webp)")


async def serve(site: Site, listener: socket.socket, token: str) -> None:
    """Serve until this task is cancelled."""
    async with site.running():
        await loopback.serve(_guarded(_routes(site), listener.getsockname()[1], token), listener)


def _guarded(app: ASGIApp, port: int, token: str) -> ASGIApp:
    def choose(request: Request) -> ASGIApp:
        path = request.scope["path"]
        if not loopback.is_local(request.headers, port):
            return PlainTextResponse("Only Lulu's own page, on this machine, is served.", 403)
        if path == "/" and request.method == "GET":
            # The page holds no data, so it is always served. After a reload, its script still has the token.
            invited = hmac.compare_digest(request.query_params.get("token", "").encode(), token.encode())
            return _static("index.html", 200 if invited else 401)
        if path.startswith("/static/") or loopback.has_token(request.headers, token):
            return app
        return PlainTextResponse("Open the link that `lulu web` printed when it started.", 401)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        request = Request(scope)
        ZONE.set(zone.of_browser(request.headers))
        await choose(request)(scope, receive, send_with_headers)

    return guarded


def _static(name: str, status: int = 200) -> Response:
    if name not in STATIC:
        raise HTTPException(404)
    content, kind = STATIC[name]
    return Response(content, status, media_type=kind)


def _routes(site: Site) -> Starlette:
    renderer = Renderer(site)

    async def view(request: Request) -> Response:
        """A long poll: if the browser already has this revision, the response waits for the next one."""
        while request.headers.get(REVISION) == str(site.notifier.revision):
            if await request.is_disconnected():
                return Response(status_code=204)
            await asyncio.wait([site.notifier.next], timeout=0.5)
        name, headers = request.path_params["name"], {REVISION: str(site.notifier.revision)}
        try:
            if name not in VIEWS:
                raise LuluError("There is no such page.")
            values = VIEWS[name](site, request.query_params)
            values = values if isinstance(values, dict) else await values
            html = renderer.page(name, sandbox=site.host.sandbox, view=name, query=request.query_params, **values)
        except LuluError as error:  # It may be the settings that are broken, so this page reads none.
            return HTMLResponse(
                renderer.page("trouble", sandbox=None, view="trouble", trouble=str(error)), 409, headers
            )
        return HTMLResponse(html, headers=headers)

    async def static(request: Request) -> Response:
        return _static(request.path_params["name"])

    async def image(request: Request) -> Response:
        folder, name = request.path_params["folder"], request.path_params["name"]
        found = IMAGE.fullmatch(f"{folder}/{name}")
        if not (found and (path := site.host.home.attachments / found[0]).is_file()):
            raise HTTPException(404)
        return FileResponse(path, media_type=f"image/{found[1]}")

    async def act(request: Request) -> Response:
        if (action := ACTIONS.get(request.path_params["name"])) is None:
            raise HTTPException(404)
        try:
            require_same_plugin(site, form := await _form(request))
            done = await action(site, form) or Done()
        except (LuluError, OSError) as error:
            return PlainTextResponse(safe(site.redact(controls.in_words(describe(error)))), 400)
        finally:
            site.notifier.notify()
        return JSONResponse({**done._asdict(), "say": safe(site.redact(done.say))})

    files = Route("/attachments/{folder}/{name}", image), Route("/static/{name}", static)
    return Starlette(routes=[Route("/view/{name}", view), Route("/do/{name}", act, methods=["POST"]), *files])


async def _form(request: Request) -> QueryParams:
    body, size = bytearray(), 0
    async for chunk in request.stream():
        body += chunk
        size += len(chunk) - 2 * chunk.count(b"%")  # A percent-encoded byte takes three characters.
        if size > limits.INPUT_BYTES or len(body) > limits.ENCODED_INPUT_BYTES:
            raise LuluError(f"The form is larger than {limits.INPUT_BYTES // limits.MIB} MiB, which is the limit.")
    return QueryParams(bytes(body))
