"""llama.cpp's server, inside this process, on a loopback port that only its key opens."""

import os
import secrets
from pathlib import Path

from lulu.errors import LuluError

CONTEXT_TOKENS = 8192


class Server:
    def __init__(self, path: Path) -> None:
        import xllamacpp

        self.key = secrets.token_hex(16)
        options = xllamacpp.CommonParams()
        options.model.path = str(path)
        options.n_ctx = CONTEXT_TOKENS
        options.n_parallel = 1
        options.api_keys = [self.key]
        options.ui = False
        options.verbosity = 0
        options.cpuparams.n_threads = options.cpuparams_batch.n_threads = min(os.cpu_count() or 1, 8)
        try:
            self._running = xllamacpp.Server(options)
        except RuntimeError as error:
            raise LuluError(f"llama.cpp cannot load {path} ({error}). Is it a whole GGUF file?") from None
        self.url: str = self._running.listening_address
