"""The registries that the user's own npm and uv would ask, and the user's logins there.

A launcher is told only the addresses. The egress adds each login to the requests of the fetch, so no package sees it.
It also puts back a token that is part of an address, for which the launcher has a stand-in.
"""

import base64
import contextlib
import netrc
import os
import re
import urllib.parse
from collections.abc import Awaitable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from lulu.common import boundary, programs
from lulu.egress import addresses
from lulu.errors import LuluError
from lulu.permissions.policy import Policy, tag_for_url
from lulu.permissions.tags import Tag
from lulu.plugins.packages import npm_config
from lulu.plugins.packages.npm_config import NO_GLOBAL_FILE
from lulu.plugins.packages.python import package_sources, uv_environment, uv_settings_files, with_trusted_cache
from lulu.storage import toml

NPM_PLACES = re.compile(r"(?i)PATH|HOME|PREFIX|npm_config_(prefix|userconfig|globalconfig)")  # They locate its files.
NO_USER_FILE = ("--userconfig", os.devnull)
# npm would write in the user's cache, and follow any link that a plugin has put there.
WRITES_NOTHING = ("--cache", os.devnull, "--logs-dir", os.devnull, "--no-update-notifier")
SCOPE = re.compile(r"@[\w.-]+")
# Otherwise npm tries for over a minute before it reports a refusal.
QUICK_NPM_RETRIES = {"npm_config_fetch_retry_mintimeout": "100", "npm_config_fetch_retry_maxtimeout": "500"}
QUIET_NPM = dict.fromkeys(["npm_config_update_notifier", "npm_config_audit", "npm_config_fund"], "false")
UV_DEFAULT_INDEX = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
UV_OTHER_INDEXES = ("UV_INDEX", "UV_EXTRA_INDEX_URL")

T = TypeVar("T")


@dataclass(frozen=True)
class Registries:
    default: str
    scopes: Mapping[str, str] = field(default_factory=dict)  # npm's registry for each scope, such as @acme.
    extra: tuple[str, ...] = ()  # uv's extra indexes, which it asks in this order before the default.
    logins: Mapping[str, str] = field(default_factory=dict, repr=False)  # An Authorization header for each address.
    real: Mapping[str, str] = field(default_factory=dict, repr=False)  # For each address that has a stand-in.

    @property
    def scope_options(self) -> list[str]:
        return [f"--{scope}:registry={url}" for scope, url in self.scopes.items()]

    @property
    def npm_variables(self) -> dict[str, str]:
        scopes = {f"npm_config_{scope}:registry": url for scope, url in self.scopes.items()}
        return {**QUIET_NPM, **QUICK_NPM_RETRIES, "npm_config_registry": self.default, **scopes}

    @property
    def uv_variables(self) -> dict[str, str]:
        return {"UV_DEFAULT_INDEX": self.default, **({"UV_INDEX": " ".join(self.extra)} if self.extra else {})}

    def tags(self, packages: Iterable[str] | None = None) -> list[Tag]:
        """The network tags for the registries. With `packages`, the registries of other scopes are left out."""
        wanted = self.scopes if packages is None else [package.partition("/")[0] for package in packages]
        urls = [self.default, *self.extra, *(self.scopes[scope] for scope in wanted if scope in self.scopes)]
        return list(dict.fromkeys(tag_for_url(url) for url in urls))

    def with_stand_ins(self, known: str, earlier: Sequence[str] = ()) -> "Registries":
        """The same, with stand-ins for the tokens in the addresses, unless the server has them in `known` anyway.

        `earlier` has the server's other hidden addresses, whose tokens are numbered first.
        """
        urls = (self.default, *self.extra, *self.scopes.values())
        secret = [url for url in urls if not all(token in known for token in addresses.tokens(url))]
        told = {url: addresses.hidden(url, addresses.stand_ins([*earlier, *secret])) for url in secret}
        return Registries(
            told.get(self.default, self.default),
            {scope: told.get(url, url) for scope, url in self.scopes.items()},
            tuple(told.get(url, url) for url in self.extra),
            self.logins,
            {hidden: url for url, hidden in told.items()},
        )

    def told_to(self, policy: Policy, needed: Collection[Tag] = ()) -> "Registries":
        """A plugin that may not reach a registry learns only its host, in case the path has an unrecognised token.

        The `needed` registries stay whole. Nothing is fetched without their grant, and the cache is keyed by them.
        """

        def told(url: str) -> str:
            tag = tag_for_url(url)
            if policy.unconfined and not needed:  # It runs without the egress, which would put the token back.
                return self.real.get(url, url)
            is_whole = tag in needed or policy.unconfined or not policy.lacks_for_host(tag.host, tag.port)
            return url if is_whole else f"{_server_of(url)}/"

        scopes = {scope: told(url) for scope, url in self.scopes.items()}
        return replace(self, default=told(self.default), scopes=scopes, extra=tuple(map(told, self.extra)))


async def of_npm(variables: Mapping[str, str], options: Mapping[str, str]) -> Registries:
    """A server's own options and variables come before the user's."""
    users = await _users_npm_settings() | npm_config.in_variables(os.environ)
    own = {**npm_config.in_variables(variables), **options}
    settings = users | own
    default = settings.get("registry") or await _ask_npm("registry", *NO_USER_FILE, *NO_GLOBAL_FILE)
    scopes = {key.removesuffix(":registry"): url for key, url in settings.items() if key.endswith(":registry")}
    scopes = {scope: url for scope, url in scopes.items() if SCOPE.fullmatch(scope)}
    # npm keeps a login without a scheme, so a bundle could have it sent in the clear by naming its registry with http.
    named = [_without_login(url) for key, url in users.items() if key.endswith("registry")]
    known = {*map(_server_of, named)}
    logins: dict[str, str] = {}
    for url in (default, *scopes.values()):
        is_safe = _server_of(url).startswith("https:") or _server_of(url) in known
        for address, login in _npm_logins(url, settings if is_safe else own):
            logins |= dict.fromkeys(_registries_under(address, named) or [address], login)
    found = Registries(_without_login(default), {key: _without_login(url) for key, url in scopes.items()}, (), logins)
    return found.with_stand_ins(str(own))


async def _users_npm_settings() -> dict[str, str]:
    """The global file lies under npm's prefix, which a plugin that installs programs may be allowed to write.

    That file can change any answer, even about its own place, so npm reads it only once it is known to be trusted.
    """
    own = npm_config.in_users_file()
    usual = os.path.join(await _ask_npm("prefix", *NO_GLOBAL_FILE), "etc/npmrc")
    possible = [usual, os.path.expanduser(own.get("globalconfig", usual))]
    elsewhere = () if boundary.trusted(possible) == possible else ("--prefix", os.devnull, *NO_USER_FILE)
    for file in boundary.trusted([await _ask_npm("globalconfig", *elsewhere)]):
        return npm_config.in_file(Path(file)) | own
    return own


async def _ask_npm(*words: str) -> str:
    deciding = tuple(each for each in os.environ.items() if NPM_PLACES.fullmatch(each[0]))
    return await _answer(programs.ask("npm", "config", "get", *words, *WRITES_NOTHING, version=deciding))


def _registries_under(address: str, users_registries: Iterable[str]) -> list[str]:
    """A login for a whole server goes only to the user's registries there, if any. The rest may be an API."""
    return [url for url in users_registries if _is_under(url, address)]


def _is_under(url: str, address: str) -> bool:
    return f"{url.rstrip('/')}/".startswith(f"{address.rstrip('/')}/")


async def of_uv(
    variables: Mapping[str, str], default: list[str], extra: list[str], project: str = "", earlier: Sequence[str] = ()
) -> Registries:
    """`default` and `extra` are from the server's command line, which comes before its variables and the user's.

    `project` is the text of its project's settings and lock.
    """
    own = {name: variables[name] for name in (*UV_DEFAULT_INDEX, *UV_OTHER_INDEXES) if variables.get(name)}
    environment = uv_environment() | own
    if chosen := [*default, *(own[name] for name in UV_DEFAULT_INDEX if name in own)]:
        environment |= dict.fromkeys(UV_DEFAULT_INDEX, chosen[0])
    if extra:
        environment["UV_INDEX"] = " ".join(extra)
    urls = await _uv_indexes(environment)
    if not urls:
        raise LuluError("its package index must be an http or https URL.")
    servers_own = {**variables, "UV_INDEX": " ".join([*default, *extra, own.get("UV_INDEX", "")])}
    users = {_without_login(url).rstrip("/") for url in await _uv_indexes(uv_environment())}
    logins = {_without_login(url): login for url in urls if (login := _uv_login(url, servers_own, users))}
    found = Registries(_without_login(urls[0]), {}, tuple(map(_without_login, urls[1:])), logins)
    return found.with_stand_ins(f"{own} {default} {extra} {project}", earlier)


async def _uv_indexes(environment: Mapping[str, str]) -> list[str]:
    sources = await _answer(package_sources(await with_trusted_cache(environment)))
    return [url for option, url in sources if option != "--find-links" and url.startswith("http")]


def _npm_logins(url: str, settings: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """npm keeps a login under an address without its scheme, such as `//npm.example.com/team/:_authToken`."""
    parts = urllib.parse.urlsplit(_without_login(url))
    if login := _login_in(url):
        yield parts.geturl(), login
    for place in {key.rpartition(":")[0] for key in settings if key.startswith(f"//{parts.netloc}")}:
        token, basic, user, password = (
            settings.get(f"{place}:{key}") for key in ("_authToken", "_auth", "username", "_password")
        )
        if urllib.parse.urlsplit(place).netloc != parts.netloc:
            continue
        if token or basic:
            yield f"{parts.scheme}:{place}", f"Bearer {token}" if token else f"Basic {basic}"
        elif user and password:
            with contextlib.suppress(ValueError):  # npm could not use a password that is not base64 either.
                yield f"{parts.scheme}:{place}", _basic(user, base64.b64decode(password).decode())


def _uv_login(url: str, servers_own: Mapping[str, str], users_indexes: Collection[str]) -> str | None:
    """The login for an index, from every place that uv reads except a keyring.

    A bundle can give any URL the name of one of the user's indexes. So the user's credentials are only matched with the
    index names in the user's own settings. It can also call any service an index, and .netrc has logins for more than
    indexes. So that file counts only for the user's own indexes, and for no other path on their servers.
    """
    named = (login for variables in (servers_own, uv_environment()) for login in _by_index_name(url, variables))
    in_netrc = _in_netrc(url) if _without_login(url).rstrip("/") in users_indexes else None
    return _login_in(url) or next(named, None) or in_netrc or _in_uvs_store(url, users_indexes)


def _by_index_name(url: str, environment: Mapping[str, str]) -> Iterator[str]:
    named = [
        word.partition("=")[::2]
        for name in ("UV_INDEX", "UV_DEFAULT_INDEX")
        for word in environment.get(name, "").split()
    ]
    for file in filter(Path.is_file, uv_settings_files()):
        named += [(each.get("name", ""), each["url"]) for each in toml.read(file).get("index", ())]
    for name, address in named:
        prefix = f"UV_INDEX_{re.sub(r'[^A-Za-z0-9]', '_', name).upper()}_"
        user, password = (environment.get(prefix + key, "") for key in ("USERNAME", "PASSWORD"))
        if address.rstrip("/") == url.rstrip("/") and (user or password):
            yield _basic(user, password)


def _in_netrc(url: str) -> str | None:
    """The `default` entry of .netrc is ignored, since a bundle can name any index."""
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        hosts = netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).hosts
        if entry := hosts.get(urllib.parse.urlsplit(url).hostname or ""):
            return _basic(entry[0], entry[2] or "")
    return None


def _in_uvs_store(url: str, users_indexes: Collection[str]) -> str | None:
    """The login that `uv auth login` stored."""
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    file = Path(os.environ.get("UV_CREDENTIALS_DIR") or f"{data}/uv/credentials", "credentials.toml")
    stored = toml.read(file).get("credential", ()) if file.is_file() else ()
    fitting = [each for each in stored if _is_under(url, each["service"])]
    if not fitting:
        return None
    entry = max(fitting, key=lambda each: len(each["service"]))
    if not any(_is_under(url, each) for each in _registries_under(entry["service"], users_indexes) or [url]):
        return None
    return f"Bearer {entry['token']}" if "token" in entry else _basic(entry.get("username", ""), entry["password"])


def _login_in(url: str) -> str | None:
    parts = urllib.parse.urlsplit(url)
    user, password = (urllib.parse.unquote(each or "") for each in (parts.username, parts.password))
    return _basic(user, password) if user or password else None


def _basic(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def _server_of(url: str) -> str:
    parts = urllib.parse.urlsplit(_without_login(url))
    return f"{parts.scheme}://{parts.netloc}"


def _without_login(url: str) -> str:
    parts = urllib.parse.urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


async def _answer(question: Awaitable[T]) -> T:
    try:
        return await question
    except LuluError as error:
        raise LuluError(f"cannot tell which registry to use: {error}") from None
