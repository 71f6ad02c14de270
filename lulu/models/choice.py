"""Which model to use, and the models that a host has open."""

import os
import platform
import re
from collections.abc import Callable
from typing import cast

from lulu.common import boundary
from lulu.common.progress import Progress
from lulu.errors import LuluError
from lulu.models.keys import Keys, WithKeys
from lulu.models.local import weights
from lulu.models.protocol import Model, ModelOptions
from lulu.models.providers import FORMS
from lulu.secrets.store import Secrets
from lulu.settings import DEFAULT_MODELS, Settings

NO_MODEL = (
    "No model is set up. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or name one with --model. "
    f"`--model local` downloads the embedded one ({weights.DOWNLOAD})."
)


class Models:
    def __init__(
        self, hook: Callable[..., Model | None], settings: Callable[[], Settings], secrets: Secrets, progress: Progress
    ) -> None:
        self._hook = hook
        self._settings = settings
        self._secrets = secrets
        self._progress = progress
        self._open: dict[tuple[str, str | None], Model] = {}

    def choose(self, named: str | None = None) -> tuple[str, str | None]:
        """The model, and why it was chosen if the user named none."""
        if named := named or os.environ.get("LULU_MODEL") or self._settings().model:
            return named.strip(), None
        for key, model in DEFAULT_MODELS.items():
            if key in self._secrets.commands() or self._secrets.value(key):
                return model, f"{key} is set"
        return "local", "no provider's key is set"

    def needs_download(self, named: str | None = None) -> bool:
        """Whether the choice fell back to the embedded model, and that model has not been downloaded."""
        chosen, why = self.choose(named)
        return chosen == "local" and bool(why) and not weights.default_path().exists()

    def open(self, named: str | None = None, base_url: str | None = None) -> Model:
        if self.needs_download(named):
            raise LuluError(NO_MODEL)
        chosen, _ = self.choose(named)
        provider, _, name = chosen.partition(":")
        # The configured base URL applies only to its own provider, so that no key is sent to another's server.
        settings = self._settings()
        configured = (settings.model or "compatible").partition(":")[0] == provider
        base_url = base_url or (settings.base_url if configured else None)
        if base_url and not re.match(r"https?://[^\s/]+", base_url):
            raise LuluError(f"{base_url} is not a base URL. Write it as http://HOST:PORT/PATH or https://HOST/PATH.")
        if (chosen, base_url) not in self._open:
            with boundary.trusted_path():
                platform.platform()  # Providers' clients ask this, which runs `uname`. Python keeps the answer.
            keys = Keys(self._secrets)
            options = ModelOptions(base_url, keys.look_up, self._progress)
            model = self._hook(provider=provider, name=name, options=options)
            if model is None:
                raise LuluError(f"{chosen} names no model. Write {FORMS}.")
            self._open[chosen, base_url] = cast(Model, WithKeys(model, keys)) if keys.asked else model
        return self._open[chosen, base_url]

    async def close(self) -> None:
        while self._open:
            await self._open.popitem()[1].close()
