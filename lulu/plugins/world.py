"""All outside a plugin's files that decides how it runs: grants, secrets, settings and the registry."""

import hashlib
import operator
import os
import re
from collections.abc import Iterable
from pathlib import Path

from lulu.install.transaction import Transactions
from lulu.permissions import tags
from lulu.permissions.grants import Decisions, Grants
from lulu.permissions.policy import Policy
from lulu.permissions.tags import Tag
from lulu.plugins.registry import Registry
from lulu.sandboxing.spec import SandboxSpec
from lulu.secrets.oauth_tokens import OAuthTokens
from lulu.secrets.redaction import Redactor
from lulu.secrets.store import MODEL_KEYS, Secrets
from lulu.settings import read_settings
from lulu.storage.home import Home
from lulu.storage.stamps import Watched
from lulu_sandbox.gate import inside


class World:
    def __init__(self, home: Home, project: Path) -> None:
        self.home = home
        self._data = os.path.realpath(home.data)
        self.redactor = Redactor()
        self.grants = Grants(home.grants, project)
        self.secrets = Secrets(home.secrets)
        self.sign_ins = OAuthTokens(home.sign_ins, self.redactor.hide)
        self.registry = Registry(home.plugins)
        self.swaps = Transactions(home, self.registry, self.forget)
        self.settings = Watched(home.settings, lambda: read_settings(home.settings)).get
        self._seen: tuple[object, ...] = (None,) * 4
        self._version = 0

    def version(self) -> int:
        """A number that grows whenever any of it changes, in this process or another. Costs four stats."""
        current = (self.grants.records(), self.secrets.stored(), self.settings(), self.registry.records())
        if not all(map(operator.is_, current, self._seen)):
            self._seen = current
            self._version += 1
            self._update_redactor()
        return self._version

    def answers(self, identity: str) -> Decisions:
        return self.grants.answers(self.grants.records().get(identity))

    def spec(self, name: str, identity: str, root: str, policy: Policy, code: Iterable[str]) -> SandboxSpec:
        settings = self.settings()
        secrets = self._values(policy.of_kind(tags.SECRET))
        variables = self.secrets.stored() if policy.unconfined else self._values(policy.of_kind(tags.ENV))
        writable = [tag.name or "/" for tag in policy.of_kind(tags.WRITE)]
        overlapping = (path for path in code if inside(path, writable) or any(inside(w, [path]) for w in writable))
        return SandboxSpec(
            root=root,
            data_dir=self.data_dir(name, identity),
            policy=policy,
            settings=settings.of(name),
            network=settings.network,
            guard=settings.sandbox == "guard",
            variables={key: value for key, value in variables.items() if policy.unconfined or key not in secrets},
            secrets={} if policy.unconfined else secrets,
            code_elsewhere=tuple(overlapping) if writable else (),
        )

    def worth_naming(self, lacked: Iterable[Tag], policy: Policy) -> list[Tag]:
        """To read a variable that nobody has set is no lack of a grant."""
        return [
            tag
            for tag in dict.fromkeys(lacked)
            if tag.kind != tags.ENV or (self.secrets.value(tag.name) is not None and not policy.allows(tag))
        ]

    def data_dir(self, name: str, identity: str) -> str:
        mark = hashlib.sha256(identity.encode(errors="surrogateescape")).hexdigest()[:12]
        return os.path.join(self._data, "-".join([re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:50], mark]))

    def forget(self, identity: str) -> None:
        self.grants.forget(identity)
        self.sign_ins.forget(identity)

    def _values(self, granted: Iterable[Tag]) -> dict[str, str]:
        return {tag.name: value for tag in granted if (value := self.secrets.value(tag.name)) is not None}

    def _update_redactor(self) -> None:
        self.redactor.hide_secrets(self.secrets.stored())
        self.redactor.hide(os.environ.get(key, "") for key in MODEL_KEYS)
        answers = [answer for record in self.grants.records().values() for answer in record["answers"]]
        granted = [tags.parse(answer["tag"]) for answer in answers if answer["granted"]]
        self.redactor.hide_secrets(self._values(tag for tag in granted if tag.kind == tags.SECRET))
        self.redactor.hide_variables(self._values(tag for tag in granted if tag.kind == tags.ENV))
        if Tag(tags.UNCONFINED) in granted:
            self.redactor.hide_variables(os.environ)
