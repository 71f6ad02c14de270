"""Which certificates the host and a worker trust."""

import functools
import os
import re
import ssl
from pathlib import Path
from typing import TYPE_CHECKING

from lulu import limits
from lulu.common import boundary
from lulu.common.diagnostics import logger
from lulu.errors import LuluError, describe
from lulu.settings import NetworkSettings
from lulu.storage import documents
from lulu_sandbox.paths import realpath

if TYPE_CHECKING:
    from lulu.egress.authority import Authority

# The variables that tell OpenSSL, httpx, requests, curl, git and Node.js which certificates to trust.
VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS")
CERTIFICATE = re.compile(r"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----[^-]*-----END \1-----")
WRITABLE = "since a plugin or a clone could add an authority there. Copy it to a folder that neither can write."


class Trust:
    def __init__(self, settings: NetworkSettings, ends_tls: bool) -> None:
        self._ca_file = settings.ca_file
        self._ca_is_in_home = settings.ca_is_in_home
        self._authority: Authority | None = None
        if ends_tls:
            from lulu.egress import authority  # cryptography is slow to import.

            self._authority = authority.Authority()

    def for_servers(self) -> ssl.SSLContext:
        return _context(system_roots(), self._extra_roots())

    def as_host(self, host: str) -> ssl.SSLContext:
        assert self._authority
        return self._authority.context_for(host)

    def for_worker(self, scratch: str) -> str:
        """A file of all the roots that the worker should trust."""
        extra = [self._extra_roots(), self._authority.certificate if self._authority else ""]
        roots = system_roots()
        usual = documents.read_bytes(Path(roots), limits.FILE_BYTES, follow_links=False)
        # A worker is given no other file by its own path.
        if not any(extra) and b"PRIVATE KEY" not in usual and boundary.trusted([roots]):
            return roots
        bundle = Path(scratch, ".lulu-roots.pem")
        bundle.write_text("\n".join([*extra, _certificates_in(usual.decode("latin-1"))]), "latin-1")
        return str(bundle)

    def _extra_roots(self) -> str:
        if self._ca_file is None:
            return ""
        if not (self._ca_is_in_home or boundary.trusted([str(self._ca_file)])):
            raise LuluError(f"Cannot use ca_file {self._ca_file}, {WRITABLE}")
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(self._ca_file)
            return _certificates_in(self._ca_file.read_text("latin-1"))
        except OSError as error:
            raise LuluError(
                f"Cannot use ca_file {self._ca_file} ({describe(error)}). It must hold PEM certificates."
            ) from None


def _certificates_in(text: str) -> str:
    """Only the certificates are copied, since a file may also hold a key and workers can read the copy."""
    return "".join(f"{found[0]}\n" for found in CERTIFICATE.finditer(text))


def system_roots() -> str:
    import certifi

    named, usual = ssl.get_default_verify_paths().cafile, realpath(certifi.where())
    if named and boundary.trusted([os.path.abspath(named)]):
        return realpath(named)
    if named and realpath(named) != usual:
        _warn_once(f"Lulu uses the usual root certificates, and not SSL_CERT_FILE, {named}, {WRITABLE}")
    return usual


@functools.cache
def _warn_once(text: str) -> None:
    logger.warning("%s", text)


@functools.lru_cache(maxsize=4)
def _context(roots: str, extra: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=roots, cadata=extra or None)
