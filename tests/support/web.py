"""Loopback servers that record what reaches them."""

import contextlib
import http.server
import json
import socket
import ssl
import threading
from dataclasses import dataclass
from email.message import Message

import trustme

AUTHORITY = trustme.CA()


@dataclass
class Received:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Server:
    """`answer(request)` gives a body, or (status, headers, body). A body that is an iterator is streamed."""

    def __init__(self, answer=lambda request: "hello", tls=None, authority=AUTHORITY):
        self.answer = answer
        self.requests = []
        self.connections = 0
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.port = self._http.server_port
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.port}"
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if tls else None
        if tls:
            authority.issue_cert(*([tls] if isinstance(tls, str) else tls)).configure_cert(self.context)

    def __enter__(self):
        self._closing = False
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()
        return self

    def __exit__(self, *_):
        if not self._closing:
            self._closing = True
            with socket.socket() as waking:  # Some tests take the resolver away, so this uses none.
                waking.connect(self._http.server_address)
            self._accepting.join()
            self._http.server_close()

    def _accept(self):
        """`serve_forever` would have to poll, in order to notice the end."""
        while not self._closing:
            with contextlib.suppress(ConnectionError):
                request, address = self._http.get_request()
                if self._closing:
                    request.close()
                else:
                    self._http.process_request(request, address)


class _Http(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def finish_request(self, request, address):
        self.owner.connections += 1
        if self.owner.context:
            request = self.owner.context.wrap_socket(request, server_side=True)
        with request:
            super().finish_request(request, address)

    def handle_error(self, request, address):
        pass  # Tests cut connections on purpose.


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        request = Received(self.command, self.path, self.headers, self._body())
        self.server.owner.requests.append(request)
        answer = self.server.owner.answer(request)
        status, headers, body = answer if isinstance(answer, tuple) else (200, {}, answer)
        if isinstance(body, dict | list):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **headers}
        body = body.encode() if isinstance(body, str) else body
        whole = isinstance(body, bytes)
        self.send_response(status)
        framing = {"Content-Length": len(body)} if whole else {"Transfer-Encoding": "chunked"}
        for key, value in {**headers, **framing}.items():
            self.send_header(key, value)
        self.end_headers()
        if whole:
            self.wfile.write(b"" if self.command == "HEAD" else body)
            return
        for piece in body:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass


def stand_in(lab, servers, extra=""):
    """Settings under which each "HOST:PORT" leads to one of these servers, whose certificates are trusted."""
    lab.home.mkdir(exist_ok=True)
    AUTHORITY.cert_pem.write_to_path(lab.home / "roots.pem")
    routes = "".join(f'"{name}" = "127.0.0.1:{server.port}"\n' for name, server in servers.items())
    lab.configure(f'{extra}\n[network]\nca_file = "roots.pem"\n[network.connect_to]\n{routes}')
