"""Signing in to a remote server: in a browser, or with a client's own credentials."""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import httpx2
from mcp.client import oauth
from mcp.client.auth.extensions.client_credentials import SignedJWTParameters

from wave_code.config.load import Config
from wave_code.extensions.mcp.server_config import ServerDefinition
from wave_code.protocol.errors import WaveError
from wave_code.system.browser import open_browser
from wave_code.system.files import write_private
from wave_code.system.paths import private_dir


class OAuthAccount:
    """The user's standing with one server. `http` makes the clients for its OAuth requests."""

    def __init__(
        self, definition: ServerDefinition, config: Config, http: Callable[[], httpx2.AsyncClient]
    ) -> None:
        self._definition, self._config, self._http = definition, config, http
        self._store = _Store(config)
        # The scopes that the server has found missing. The sign-in is often another process.
        self._missing = config.data / "cache" / "mcp-scopes" / _digest(definition.url)

    async def sign_in(self, show: Callable[[str], None], challenge: oauth.Challenge | None) -> None:
        """Open the browser, and give `show` the same address. Raises `WaveError`."""

        async def visit(url: str) -> None:
            show(url)
            await asyncio.to_thread(open_browser, url, self._config.command_env)

        if missing := self._missing_scopes():
            params = challenge.params if challenge else {}
            scopes = " ".join([*missing, *params.get("scope", "").split()])
            params = params | {"error": "insufficient_scope", "scope": scopes}
            challenge = oauth.Challenge(server_url=self._definition.url, params=params)
        try:
            auth = await self.auth(discover=True)
            if self._definition.oauth.grant == "client_credentials":
                await auth.get_access_token(challenge=challenge)
            else:
                await oauth.authorize_in_browser(auth, challenge, open_url=visit)
        except oauth.PreRegistrationRequiredError as error:
            raise WaveError(
                f"{error.issuer} does not let clients register themselves. "
                "Register one there, and set `oauth.clientId` and `oauth.callbackPort`."
            ) from None
        except (oauth.OAuthError, ValueError) as error:
            text = f"The sign-in failed: {_reason(error)}."
            if isinstance(error, oauth.OAuthError) and error.reason == "issuer_mismatch":
                text += " If you trust both addresses, set `oauth.checkIssuer` to false."
            raise WaveError(text) from None
        self._missing.unlink(missing_ok=True)

    async def sign_out(self) -> bool:
        """Forget the tokens, and have them revoked if the server can. False if there were none."""
        try:
            auth = await self.auth()
            if had := await auth.get_tokens() is not None:
                await auth.delete_tokens()
        except oauth.OAuthError as error:
            raise WaveError(f"The sign-out failed: {_reason(error)}.") from None
        self._missing.unlink(missing_ok=True)
        return had

    async def note_refusal(self, response: httpx2.Response) -> None:
        """Keep the scopes that a response asks for, so that the next sign-in requests them."""
        challenge = oauth.Challenge.from_response(response, self._definition.url)
        if challenge and challenge.insufficient_scope:
            scopes = " ".join(dict.fromkeys([*self._missing_scopes(), *challenge.scopes]))
            with suppress(OSError):
                await asyncio.to_thread(write_private, self._missing, scopes.encode())

    def _missing_scopes(self) -> list[str]:
        try:
            return self._missing.read_text(encoding="utf-8").split()
        except OSError:
            return []

    async def auth(self, *, discover: bool = False) -> oauth.UserAuth:
        """Return what signs requests. Where they need a sign-in it fails, and opens no browser."""
        given = self._definition.oauth
        issuer = given.issuer
        if given.client_id and not issuer:
            if discover:
                issuer = (await self._user(None).discover()).authorization_server.issuer
            elif (tokens := await self._user(None).get_tokens()) and tokens.client:
                issuer = tokens.client.issuer
        return self._user(self._client(issuer) if given.client_id and issuer else None)

    def _client(self, issuer: str) -> oauth.RegisteredClient:
        given, sign = self._definition.oauth, None
        if given.private_key:
            sign = SignedJWTParameters(
                issuer=given.client_id,
                subject=given.client_id,
                signing_key=given.private_key,
                signing_algorithm=given.algorithm,
            ).create_assertion_provider()
        return oauth.RegisteredClient(
            issuer=issuer,
            client_id=given.client_id,
            client_secret=given.client_secret or None,
            assertion_provider=sign,
        )

    def _user(self, client: oauth.RegisteredClient | None) -> oauth.UserAuth:
        url, given = self._definition.url, self._definition.oauth
        scopes = given.scopes.split() if isinstance(given.scopes, str) else given.scopes
        account = None
        if given.grant == "client_credentials":
            # The SDK remembers a refusal, which must not count against corrected credentials.
            account = _digest(given.client_secret + given.private_key)
            grant = oauth.client_credentials
            settings = oauth.ServerSettings(client=client, grant=grant, scopes=scopes)
        else:
            # A registration by hand, or in a metadata document, names one address.
            is_fixed = client is not None or bool(given.client_metadata_url)
            redirect = f"http://127.0.0.1:{given.callback_port}/{{issuer_hash}}/callback"
            if is_fixed:
                redirect = f"http://localhost:{given.callback_port}/callback"
            settings = oauth.ServerSettings(
                client=client,
                scopes=scopes or None,
                redirect_uri=redirect,
                allow_fixed_redirect_uri=is_fixed,
            )
        settings = replace(settings, skip_issuer_metadata_validation=not given.check_issuer)
        app = oauth.OAuthApp(
            "Wave Code",
            store=self._store,
            client_metadata_url=given.client_metadata_url or None,
            server_settings={url: settings},
            http_client_factory=self._http,
        )
        return app.auth(url, user_id="local", account=account)


def _reason(error: BaseException) -> str:
    """The SDK says only that a request failed. Its cause names the certificate or the proxy."""
    cause = error.__cause__
    while cause and not isinstance(cause, httpx2.TransportError):
        cause = cause.__cause__
    return f"{error}: {cause}" if cause else str(error)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


class _Store(oauth.FileOAuthStore):
    """Every token that passes through becomes a secret. Only a sign-in creates the file."""

    def __init__(self, config: Config) -> None:
        self._folder, self._secrets = config.data / "mcp-oauth", config.secrets
        super().__init__(self._folder, encryption_key=None)

    async def get(self, key: oauth.StoreKey) -> str | None:
        return self._concealed(key, await super().get(key)) if self._folder.is_dir() else None

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        private_dir(self._folder)
        return await super().compare_and_set(key, expected, self._concealed(key, value), ttl)

    def _concealed(self, key: oauth.StoreKey, value: str | None) -> str | None:
        if value and key.kind == "tokens":
            with suppress(ValueError):  # the SDK ignores a damaged value too
                if tokens := oauth.StoredTokens.model_validate_json(value).tokens:
                    self._secrets.add(tokens.access_token)
                    self._secrets.add(tokens.refresh_token)
        return value
