"""A protected server on the official SDK, and a mock authorization server beside it."""

import base64
import hashlib
import secrets
from urllib.parse import urlencode

import pytest
import trustme
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from starlette.responses import JSONResponse, RedirectResponse

from mcp_client.helpers import flag, listener, notices, put, reached, serving, states, use
from mcp_client.sdk_server import build
from wave_code.protocol.errors import WaveError


class Authority:
    def __init__(self, origin):
        self.origin, self.entry = origin, {"url": f"{origin}/mcp"}
        self.registers, self.consents, self.secret = True, True, None
        self.valid, self.renewable, self.grants, self.asked = set(), set(), [], []

    async def verify_token(self, token):
        if token in self.valid:
            return AccessToken(token=token, client_id="any", scopes=[], resource=self.entry["url"])
        return None

    async def metadata(self, request):
        steps = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
        steps |= {"registration": "register"} if self.registers else {}
        return JSONResponse(
            {f"{name}_endpoint": f"{self.origin}/{path}" for name, path in steps.items()}
            | {"issuer": self.origin, "response_types_supported": ["code"]}
            | {"code_challenge_methods_supported": ["S256"]}
        )

    async def register(self, request):
        return JSONResponse(await request.json() | {"client_id": "registered"}, 201)

    async def authorize(self, request):
        self.asked.append(query := dict(request.query_params))
        answer = {"code": "one-time"} if self.consents else {"error": "access_denied"}
        back = urlencode(answer | {"state": query["state"]})
        return RedirectResponse(f"{query['redirect_uri']}?{back}", 302)

    async def token(self, request):
        form = await request.form()
        basic = base64.b64decode(request.headers.get("authorization", "")[6:]).decode()
        if (form.get("client_secret") or basic.partition(":")[2] or None) != self.secret:
            return JSONResponse({"error": "invalid_client"}, 401)
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        proof = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        if form["grant_type"] != "client_credentials" and (
            proof != self.asked[-1]["code_challenge"]
            and form.get("refresh_token") not in self.renewable
        ):
            return JSONResponse({"error": "invalid_grant"}, 400)
        self.grants.append(form["grant_type"])
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.valid, self.renewable = {access}, {refresh}
        tokens = {"access_token": access, "refresh_token": refresh}
        return JSONResponse(tokens | {"token_type": "Bearer", "expires_in": 3600})

    async def revoke(self, request):
        self.valid, self.renewable = set(), set()
        return JSONResponse({})


@pytest.fixture
def authority():
    sock = listener()
    mock = Authority(f"http://127.0.0.1:{sock.getsockname()[1]}")
    settings = AuthSettings(
        issuer_url=mock.origin, resource_server_url=mock.entry["url"], validate_token_resource=True
    )
    server = build(token_verifier=mock, auth=settings)
    server.custom_route("/.well-known/oauth-authorization-server", ["GET"])(mock.metadata)
    for step in (mock.register, mock.authorize, mock.token, mock.revoke):
        server.custom_route(f"/{step.__name__}", ["GET", "POST"])(step)
    with serving(server.streamable_http_app(), sock):
        yield mock


@pytest.fixture(autouse=True)
def with_browser(env, browsing_env):
    env.update(browsing_env)


async def test_a_sign_in_lasts_is_renewed_and_stays_secret(authority, wave, session, model, home):
    put(home / ".wave/mcp.json", wiki=authority.entry)
    async with session(unattended="deny", allowed_tools=("mcp__wiki", "Read")) as s:
        assert "Run `wave mcp login wiki`" in notices(s) and not authority.asked
        assert wave("mcp", "login", "wiki").stdout.endswith("Signed in to wiki.\n")
        assert authority.asked[0]["resource"] == authority.entry["url"]
        await s.send("/mcp connect wiki")
        for _ in range(2):
            said = await use(s, model, "mcp__wiki__header", name="authorization")
            assert said == "Bearer [redacted]"
            authority.valid.clear()
        assert authority.grants == ["authorization_code", "refresh_token"]

        [store] = (home / ".wave/mcp-oauth").iterdir()
        assert store.stat().st_mode & 0o077 == 0
        assert "private files" in await use(s, model, "Read", file_path=str(store))

        authority.renewable.clear()
        assert "wants a sign-in" in await use(s, model, "mcp__wiki__add", a=1, b=1)


async def test_signing_in_and_out_from_the_ui(authority, session):
    async with session(mcp_configs=(flag(wiki=authority.entry),)) as s:
        authority.consents = False
        with pytest.raises(WaveError, match="The sign-in failed"):
            await s.send("/mcp login wiki")
        authority.consents = True
        await s.send("/mcp login wiki")
        await reached(s, lambda: states(s) == {"wiki": "connected"})
        await s.send("/mcp logout wiki")
        assert not authority.valid
        await s.send("/mcp connect wiki")
        await reached(s, lambda: states(s) == {"wiki": "error"})


async def test_a_client_that_was_registered_by_hand_is_used(authority, session, connected):
    authority.registers = False
    async with session(mcp_configs=(flag(wiki=authority.entry),)) as s:
        with pytest.raises(WaveError, match=r"set `oauth\.clientId`"):
            await s.send("/mcp login wiki")
    with listener() as free:
        port = free.getsockname()[1]
    entry = authority.entry | {"oauth": {"clientId": "by-hand", "callbackPort": port}}
    async with session(mcp_configs=(flag(wiki=entry),)) as s:
        await s.send("/mcp login wiki")
    assert authority.asked[0]["client_id"] == "by-hand"
    assert authority.asked[0]["redirect_uri"] == f"http://localhost:{port}/callback"
    authority.valid.clear()
    async with connected({"wiki": entry}) as s:
        assert states(s) == {"wiki": "connected"}


async def test_a_client_secret_goes_to_its_issuer_alone_and_is_not_stored(
    authority, session, connected, env, home
):
    authority.registers, authority.secret = False, "shh-0123456789"
    env = env | {"WIKI_SECRET": authority.secret}

    def servers(**more):
        client = {"clientId": "by-hand", "clientSecret": "${WIKI_SECRET}", "callbackPort": port}
        return {"wiki": authority.entry | {"oauth": client | more}}

    async def sign_in(**more):
        async with session(mcp_configs=(flag(**servers(**more)),), env=env) as s:
            await s.send("/mcp login wiki")

    with listener() as free, listener() as other:
        port, elsewhere = free.getsockname()[1], f"http://127.0.0.1:{other.getsockname()[1]}"
    async with connected(servers(), env=env) as s:
        assert "needs `oauth.issuer`" in notices(s)
    with pytest.raises(WaveError, match="The sign-in failed"):
        await sign_in(issuer=elsewhere)
    assert not authority.asked
    with pytest.raises(WaveError, match="invalid_client"):
        await sign_in(issuer=authority.origin, clientSecret="wrong-0123456789")
    await sign_in(issuer=authority.origin)
    authority.valid.clear()
    async with connected(servers(issuer=authority.origin), env=env) as s:
        assert states(s) == {"wiki": "connected"}
    assert authority.grants == ["authorization_code", "refresh_token"]
    stored = (path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert not any(authority.secret.encode() in data for data in stored)


async def test_client_credentials_need_nobody_and_a_wrong_secret_is_named(authority, connected):
    authority.secret = "shh-0123456789"
    client = {"grant": "client_credentials", "clientId": "job", "issuer": authority.origin}
    wrong = authority.entry | {"oauth": client | {"clientSecret": "wrong-0123456789"}}
    async with connected({"wiki": wrong, "bare": authority.entry | {"oauth": client}}) as s:
        said = notices(s)
    assert "invalid_client" in said
    assert "needs `oauth.clientId`, and `oauth.clientSecret`" in said
    right = authority.entry | {"oauth": client | {"clientSecret": authority.secret}}
    async with connected({"wiki": right}) as s:
        assert states(s) == {"wiki": "connected"}
    assert authority.grants == ["client_credentials"]


def test_a_sign_in_that_cannot_connect_says_why(wave, tmp_path):
    pem = tmp_path / "server.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    with serving(build().streamable_http_app(), ssl_certfile=pem) as port:
        wave("mcp", "add", "wiki", f"https://127.0.0.1:{port}/mcp")
        assert "set SSL_CERT_FILE" in wave("mcp", "login", "wiki").stderr


async def test_a_key_in_a_header_replaces_the_sign_in(authority, connected):
    authority.valid = {"right-0123456789"}
    servers = {
        name: authority.entry | {"headers": {"Authorization": f"Bearer {name}-0123456789"}}
        for name in ("right", "wrong")
    }
    async with connected(servers) as session:
        assert states(session) == {"right": "connected", "wrong": "error"}
        assert "wrong: It answered HTTP 401" in notices(session)
