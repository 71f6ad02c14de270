"""A plugin's account at a remote server: the token for each request, and what to say when the server refuses it.

The SDK runs OAuth, through the same egress as every other request. Only `lulu plugins login` opens a browser. When a
call is refused, the server's challenge is stored and the error tells the user to run that command.
"""

import contextlib
import secrets
import shlex
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import replace

import httpx2
from mcp.client.oauth import (
    AuthContext,
    AuthorizationFailedError,
    AuthorizationRequest,
    AuthorizationRequiredError,
    AuthorizationServerMetadata,
    Challenge,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    UserAuth,
    client_credentials,
)

from lulu.common.diagnostics import logger
from lulu.common.display import one_line
from lulu.errors import LuluError
from lulu.formats.mcp.config import ServerConfig, is_credential_header
from lulu.formats.mcp.oauth_metadata import origin
from lulu.formats.mcp.oauth_settings import OAuthSettings
from lulu.formats.mcp.oauth_steps import LegacySignIn, SignInSteps
from lulu.formats.mcp.oauth_store import SignInStore
from lulu.plugins.source import Launch
from lulu.remedies import Action, Remedy, with_remedy

TOKEN_SECONDS = 15
USER = "lulu"  # The SDK keys tokens by user. Each of Lulu's records belongs to one plugin, so one name is enough.
REFUSED = "It refused its credentials."


class Account:
    def __init__(self, config: ServerConfig, launch: Launch, new_client: Callable[[], httpx2.AsyncClient]) -> None:
        self.settings = OAuthSettings.of(config)
        self.steps = SignInSteps(self.settings)
        self._config = config
        self._egress_client = new_client
        self._store = SignInStore(launch.sign_ins, launch.identity, config.url)
        self._names = [launch.plugin] if config.name == launch.plugin else [launch.plugin, config.name]
        self._variables = [*launch.spec.variables, *launch.spec.secrets]
        self._issuer: str | None = None  # The issuer of the sign-in under way.
        self._auth = self._user_auth(self.steps)

    async def auth(self) -> httpx2.Auth:
        """What authenticates the requests to the server."""
        await self._migrate_legacy_sign_in()
        if self._store.signed_in:
            return self._auth
        _require_tokens(self._config)
        return _OwnCredentials(self._config, self._variables) if _has_own_credentials(self._config) else self._auth

    async def find_service(self) -> AuthorizationServerMetadata:
        context = StepContext(
            server_url=self._config.url,
            settings=await self._server_settings(),
            challenge=self._challenge(),
            http_client_factory=self._new_client,
        )
        try:
            return (await self.steps.discover(context)).authorization_server
        except OAuthError as error:
            raise LuluError(self._why_sign_in_failed(error)) from None

    async def sign_in(self, issuer: str, port: int, visit: Callable[[str, str], Awaitable[str]]) -> None:
        """`visit` takes the page for the user and its `state`, and returns the URL that the browser came back to."""
        self._check_service(issuer)
        self._issuer = issuer
        try:
            if self.settings.unattended:
                await self._auth.refresh()
            else:
                request = await self._start_authorization(*self.settings.redirect_uris(port))
                await self._auth.finish_authorization(await visit(request.url, request.state), session_id=USER)
        except OAuthError as error:
            if error.error_code == "invalid_scope":  # The stored challenge would make every later sign-in fail too.
                self._store.set_table("challenge", {})
            raise LuluError(self._why_sign_in_failed(error)) from None
        self._store.set_table("sign_in", {"id": secrets.token_hex(8), "issuer": issuer})
        self._store.set_table("challenge", {})

    async def revoke(self) -> bool:
        """Delete the tokens, and return whether their service confirmed that they no longer work."""
        return await self._auth.delete_tokens()

    def note_refusal(self, error: OAuthError) -> str:
        """Store the server's challenge for the next sign-in, and return a message with the cause and the fix."""
        if isinstance(error, _CredentialsRefused):
            return str(error)
        if isinstance(error, OAuthUnavailableError):
            return f"Its sign-in could not be renewed just now, and is kept. {_cause(error)}"
        challenge = error.challenge if isinstance(error, AuthorizationRequiredError) else None
        if challenge:
            try:
                self._store.add_challenge(challenge)
            except LuluError as failure:
                logger.debug("What %s asked for is not kept: %s", self._config.name, failure)
        if challenge and challenge.insufficient_scope:
            return self._step_up(challenge)
        if self.settings.unattended and self._store.table("sign_in"):
            return self._must_sign_in(f"{_cause(error)} Check the oauth table in {self._config.place}.", "Then run")
        if error.reason == "no_tokens":
            return self._must_sign_in("", "It wants you to sign in")
        return self._must_sign_in(f"Its sign-in has ended. {_cause(error)}")

    async def excess_scope_warning(self) -> str | None:
        """A warning if the stored sign-in has scopes that `oauth.scopes` no longer allows."""
        tokens = await self._auth.get_tokens()
        if tokens and (wider := self.settings.excludes(tokens.requested_scopes)):
            return self._must_sign_in(f"Its sign-in has {_named(wider)}, which oauth.scopes leaves out.")
        return None

    def _check_service(self, issuer: str) -> None:
        """A server can end a sign-in and then name itself as the service, to be sent the app's secret."""
        earlier = self._store.table("sign_in").get("issuer", issuer)
        if earlier != issuer and self.settings.client_secret and not self.settings.metadata_url:
            raise LuluError(
                f"It now names another sign-in service, {one_line(issuer)}, which would get the clientSecret for "
                f"{one_line(str(earlier))}. If that is right, first run: "
                f"{shlex.join(['lulu', 'plugins', 'logout', self._names[0]])}"
            )

    async def _start_authorization(self, redirect_uri: str, *others: str) -> AuthorizationRequest:
        """If the service will not register Lulu with any of these URLs, its first reason is the one to report."""
        try:
            return await self._auth.start_authorization(self._challenge(), session_id=USER, redirect_uri=redirect_uri)
        except OAuthError as error:
            if others and error.reason == "registration_refused":
                with contextlib.suppress(OAuthError):
                    return await self._start_authorization(*others)
            raise

    def _step_up(self, challenge: Challenge) -> str:
        needs = f"The server refused this, because it needs {_named(challenge.scopes)}."
        if excluded := self.settings.excludes(challenge.scopes):
            change = f"add {one_line(' '.join(excluded))} to oauth.scopes in {self._config.place}"
            return self._must_sign_in(f"{needs} To allow that, {change}.", "Then sign in again")
        return self._must_sign_in(needs, "To allow that, sign in again")

    def _must_sign_in(self, cause: str, lead: str = "Sign in again") -> str:
        return with_remedy(cause, Remedy(lead, Action.SIGN_IN, self._names))

    def _why_sign_in_failed(self, error: OAuthError) -> str:
        table = f"the oauth table of {self._config.name}, in {self._config.place}"
        if isinstance(error, PreRegistrationRequiredError):
            port = self.settings.callback_port or "PORT"
            url = self.settings.redirect_uri or f"http://localhost:{port}/callback"
            return (
                f"{one_line(error.issuer)} does not let Lulu register itself. If the server takes a token, put that in "
                "its headers. Otherwise register an app there, with the redirect URL "
                f"{url}, and put its clientId, callbackPort and any clientSecret in {table}."
            )
        if error.error_code in ("invalid_client", "unauthorized_client") and self.settings.client_id:
            return f"{_cause(error)} Check clientId and clientSecret in {table}."
        if error.error_code == "invalid_scope":
            return f"{_cause(error)} You can choose the scopes in {table}."
        if error.reason == "resource_mismatch":
            return f"{_cause(error)} Check the server's url, in {self._config.place}."
        if error.reason in ("metadata_not_found", "issuer_mismatch"):
            return f"{_cause(error)} If you know its sign-in service, set authServerMetadataUrl in {table}."
        if isinstance(error, AuthorizationFailedError) and error.reason == "access_denied":
            return f"The sign-in was refused: {one_line(error.description or 'you or the service declined it.')}"
        return _cause(error)

    def _challenge(self) -> Challenge | None:
        """The server's last challenge, without its scopes if the user has configured their own."""
        challenge = self._store.challenge()
        if challenge is None or self.settings.scopes is None:
            return challenge
        params = {key: value for key, value in challenge.params.items() if key == "resource_metadata"}
        return challenge.model_copy(update={"params": params})

    async def _server_settings(self, _: AuthContext | None = None) -> ServerSettings:
        settings = ServerSettings(
            token_timeout=TOKEN_SECONDS,
            allow_fixed_redirect_uri=True,  # Apps are registered with /callback, as for other agents.
            assume_pkce_support=True,  # Lulu always sends PKCE, and some large services do not advertise it.
            allow_insecure_http=self._config.url.startswith("http://"),
        )
        issuer = self._issuer or self._store.table("sign_in").get("issuer")
        if not (issuer and self.settings.client_id):
            return settings
        secret = self.settings.client_secret or None
        client = RegisteredClient(issuer=str(issuer), client_id=self.settings.client_id, client_secret=secret)
        if self.settings.unattended:
            return replace(settings, client=client, grant=client_credentials, scopes=self.settings.scopes or ())
        return replace(settings, client=client)

    def _new_client(self) -> httpx2.AsyncClient:
        client = self._egress_client()
        client.event_hooks["request"].append(self._add_headers)
        return client

    async def _add_headers(self, request: httpx2.Request) -> None:
        """A proxy in front of the server may demand the configured headers. No other host gets them."""
        if origin(str(request.url)) == origin(self._config.url):
            for key, text in self._config.sent_headers.items():
                if key.lower() != "authorization":
                    request.headers.setdefault(key, text)

    def _user_auth(self, steps: OAuthSteps) -> UserAuth:
        app = OAuthApp(
            "Lulu",
            store=self._store,
            steps=steps,
            server_settings=self._server_settings,
            http_client_factory=self._new_client,
        )
        try:
            return app.auth(self._config.url, user_id=USER)
        except OAuthError:
            raise LuluError("its url is not valid. If it names a variable, grant and set that.") from None

    async def _migrate_legacy_sign_in(self) -> None:
        if tokens := self._store.table("tokens"):
            with contextlib.suppress(ValueError):  # A damaged record is ignored, and the next sign-in replaces it.
                legacy = LegacySignIn(tokens, self._store.table("client"))
                await self._user_auth(legacy).set_tokens(legacy.tokens, overwrite=False)


class _CredentialsRefused(OAuthError):
    """An OAuthError, because the SDK then fails only the one request. Any other exception ends the session."""


class _OwnCredentials(httpx2.Auth):
    """For a server whose settings hold its credentials. A refusal then points to the settings, not to signing in."""

    def __init__(self, config: ServerConfig, variables: Sequence[str]) -> None:
        self._url = httpx2.URL(config.url)
        self._advice = f"{REFUSED} Check them in {config.place}. If they name a variable, grant and set that."
        if variables:
            store = Remedy("To store another", Action.SET_SECRET, variables if len(variables) == 1 else ["NAME"])
            self._advice = with_remedy(f"{REFUSED} Check the value of {' and '.join(variables)}.", store)

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if self._url.userinfo:  # httpx applies a URL's user and password only when it has no `auth`.
            request = next(httpx2.BasicAuth(self._url.username, self._url.password).auth_flow(request))
        challenge = Challenge.from_response((yield request), str(self._url))
        if challenge and challenge.insufficient_scope:
            cure = "Give the token in its headers that scope."
            raise _CredentialsRefused(f"The server refused this, because it needs {_named(challenge.scopes)}. {cure}")
        if challenge:
            raise _CredentialsRefused(self._advice)


def _require_tokens(config: ServerConfig) -> None:
    """Without its token the server might answer as it does to a stranger, and the user would not learn why."""
    for key, names in config.unset.items():
        if names and is_credential_header(key):
            cause = (
                f"Its {one_line(key)} header has no token, since {names[0]} is empty, not set or not granted. "
                "If an agent starts Lulu, it must pass that variable on."
            )
            raise _CredentialsRefused(with_remedy(cause, Remedy("Or store it with", Action.SET_SECRET, names[:1])))


def _has_own_credentials(config: ServerConfig) -> bool:
    return any(key.lower() == "authorization" for key in config.sent_headers) or bool(httpx2.URL(config.url).userinfo)


def _named(scopes: Sequence[str]) -> str:
    if not scopes:
        return "a scope that it did not name"
    return f"the {'scope' if len(scopes) == 1 else 'scopes'} {one_line(' '.join(scopes))}"


def _cause(error: OAuthError) -> str:
    """The first sentence of the SDK's message. The later sentences are advice for programmers."""
    if isinstance(error.__cause__, LuluError):  # The sign-in store failed.
        return str(error.__cause__)
    text = one_line(str(error).partition(". ")[0], 400)
    return f"{text} ({one_line(error.description)})." if error.description else f"{text}."
