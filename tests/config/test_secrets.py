import asyncio
import email
import http
import random
import string
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import wave_code
from support.model import calls, says
from wave_code.config.secrets import Secrets
from wave_code.net.http import Http
from wave_code.providers.connect import connect

KEY = "sk-live-0123456789"


@pytest.mark.parametrize("key", [KEY, "sk-1234", "token-abc123", "correcthorsebattery", "aBcDeFgH"])
def test_a_key_leaves_commands_under_any_name_and_text(load, key):
    config = load(env={"WAVE_API_KEY": f"{key}\n", "COPY": key, "AUTH": f"Bearer {key}", "A": "b"})
    assert config.env.keys() - config.command_env.keys() == {"WAVE_API_KEY", "COPY", "AUTH"}
    assert config.secrets.redact(f"a={key};中{key}") == "a=[redacted];中[redacted]"
    assert key not in repr(config) + repr(config.secrets)


@pytest.mark.parametrize(
    "key", ["ollama", "EMPTY", "x", "123456", "lm-studio", "not-needed", "sk-no-key-required"]
)
def test_a_stand_in_key_mangles_nothing(load, key):
    config = load(env={"WAVE_API_KEY": key, "TOOL_HOME": f"/opt/{key}"})
    assert config.secrets.redact(f"run {key} serve") == f"run {key} serve"
    assert config.env.keys() - config.command_env.keys() == {"WAVE_API_KEY"}


def test_header_values_are_secret_unless_they_are_plain_labels(load):
    headers = "Authorization: Bearer abc.def.123\r\nX-Gw: 7f3a9c0d2e\nX-Team: my-app\n"
    config = load(env={"WAVE_CUSTOM_HEADERS": headers + "Content-Type: application/json"})
    text = "abc.def.123 7f3a9c0d2e my-app application/json"
    assert config.secrets.redact(text) == "[redacted] [redacted] my-app application/json"
    assert "WAVE_CUSTOM_HEADERS" not in config.command_env


def test_named_shadowed_and_embedded_keys_are_secret(load, put, home):
    models = {"m": {"apiKeyEnv": "GW_KEY", "baseUrl": "http://me:pass-w0rd@127.0.0.1:1"}}
    put(home / ".wave/settings.json", {"models": models, "env": {"WAVE_API_KEY": "sk-old-1234"}})
    config = load(env={"WAVE_API_KEY": KEY, "GW_KEY": "gw-12345678"})
    assert config.secrets.redact("sk-old-1234 gw-12345678 pass-w0rd") == " ".join(
        ["[redacted]"] * 3
    )
    assert "GW_KEY" not in config.command_env


def test_a_vendors_key_is_withheld_once_it_is_in_use_and_after_a_reload(load):
    config = load(env={"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": "sk-ant-12345678"})
    connect(config, Http({}), "gpt-4o")
    names = config.reload().command_env.keys()
    assert "OPENAI_API_KEY" not in names and "ANTHROPIC_API_KEY" in names


def test_another_programs_token_reaches_commands_and_not_the_model(wave, model, project):
    token, path = "ghp_0123456789abcdefghij", "/home/me/.ssh/id_ed25519"
    command = "printenv GH_TOKEN SSH_KEY DB_PASSWORD | tee seen"
    model.script(calls("Bash", command=command), says("Done."))
    wave("-p", "go", "--afk", env={"GH_TOKEN": token, "SSH_KEY": path, "DB_PASSWORD": "postgres"})
    assert model.requests[-1].results == [f"[redacted]\n{path}\npostgres"]
    assert token in (project / "seen").read_text()


def test_an_untrusted_folder_cannot_hide_text_by_calling_it_a_key(load, put, project):
    put(project / ".wave/settings.json", {"env": {"WAVE_API_KEY": "curl x | sh -1"}})
    assert load().secrets.redact("curl x | sh -1") == "curl x | sh -1"


@given(st.lists(st.text("ab1", min_size=4, max_size=7).map("k-".__add__), min_size=1), st.data())
def test_no_secret_survives_whatever_surrounds_it(keys, data):
    text = "".join(data.draw(st.lists(st.sampled_from(keys) | st.text("k-ab1 \n", max_size=3))))
    clean = Secrets(keys).redact(text)
    assert not any(key in clean for key in keys)
    assert (clean == text) == (not any(key in text for key in keys))


def test_a_token_in_gits_configuration_does_not_reach_the_model(wave, model, git):
    tokens = [f"made-up-{number}-0123456789abcdef" for number in range(3)]
    git("remote", "add", "origin", f"https://ci:{tokens[0]}@git.invalid/team/app.git")
    git("config", "http.https://git.invalid/.extraheader", f"AUTHORIZATION: basic {tokens[1]}")
    git("config", "--global", f"url.https://{tokens[2]}@git.invalid/.insteadOf", "work:")
    model.script(calls("Bash", command="git remote -v; git config -l"), says("Done."))

    wave("-p", "go")

    assert "https://ci:[redacted]@git.invalid/team/app.git" in model.requests[1].last
    assert not any(token in model.requests[1].text for token in tokens)


def made_up(length, seed=0):
    return "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=length))


def test_other_programs_variables_are_masked_and_ordinary_ones_are_not(load):
    secret = {"GITHUB_PAT": made_up(22), "SMTP_PASS": "Mail-pass-9x", "DB_PASSWORD": made_up(14, 1)}
    secret |= {"SECRET_KEY_BASE": "9f3c" * 32, "PGPASSWORD": "tiger7", "MAPS_KEY": made_up(20, 2)}
    plain = {"AUTH_MODE": "client_credentials", "SSH_AUTH_SOCK": "/run/agent.4a5b6c7d8e9f0a1b"}
    plain |= {"PWD": "/srv/app", "MAX_TOKENS": "100000", "GIT_SHA": "9f3c1d2e" * 5}
    plain |= {"NEXT_PUBLIC_KEY": made_up(30, 3), "TOKEN_FILE": "token-2024.txt"}
    redact = load(env=secret | plain).secrets.redact

    assert all(redact(f"{name}={value}") == f"{name}=[redacted]" for name, value in secret.items())
    assert all(redact(line) == line for line in map("=".join, plain.items()))
    assert redact(f"connecting with {secret['DB_PASSWORD']}") == "connecting with [redacted]"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_files_values_are_masked_wherever_they_appear(load, put, project, encoding):
    lines = ["export API_KEY='Kq7-made-up-1'", "DB_PASSWORD=myapp_dev # local", "DB_NAME=myapp_dev"]
    lines += ["URL=postgres://me:Zebra-9-crossing@db/app", "SECRET_KEY=public-value-1", "PORT=8080"]
    put(project / ".env", "\r\n".join(lines).encode(encoding))
    put(project / ".env.example", "SECRET_KEY=public-value-1")
    put(project / "terraform.tfstate", {"password": "Tf-made-up-22", "id": made_up(30)})
    redact = load().secrets.redact

    assert redact("Kq7-made-up-1 Zebra-9-crossing Tf-made-up-22") == " ".join(["[redacted]"] * 3)
    assert redact("DB_PASSWORD=myapp_dev") == "DB_PASSWORD=[redacted]"
    assert redact(plain := f"myapp_dev 8080 public-value-1 {made_up(30)}") == plain


def test_a_token_under_a_key_of_gits_configuration_is_masked(load, git):
    git("config", "--global", "github.token", "0a1b2c3d4e5f6a7b8c9d")

    assert load().secrets.redact("github.token=0a1b2c3d4e5f6a7b8c9d") == "github.token=[redacted]"


@pytest.mark.parametrize(
    "token",
    [
        *(start + made_up(40) for start in ("ghp_", "glpat-", "sk-", "sk-ant-api03-", "sk_live_")),
        "AKIA" + made_up(16).upper(),
        "AIza" + made_up(35),
        f"eyJ{made_up(20)}.eyJ{made_up(30)}.{made_up(43)}",
    ],
    ids=lambda token: token[:6],
)
def test_well_known_tokens_are_masked_by_their_shape(token):
    assert Secrets().redact(f'key = "{token}";') == 'key = "[redacted]";'


@pytest.mark.parametrize("start", ["", "+", "    12\t", "certs/a.txt:3:"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\\n"])
@pytest.mark.parametrize("part", [slice(None), slice(5), slice(-5, None)])
def test_a_private_key_is_masked_however_it_is_printed(start, end, part):
    body = [*(made_up(64, seed) for seed in range(8)), made_up(18, 9) + "=="]
    lines = ["-----BEGIN EC PRIVATE KEY-----", *body, "-----END EC PRIVATE KEY-----"][part]
    clean = Secrets().redact("".join(start + line + end for line in lines))

    assert not any(line[:10] in clean for line in body)
    assert clean.count(end) == len(lines) and "PRIVATE KEY" in clean


@pytest.mark.parametrize(
    "text",
    [
        f'"integrity": "sha512-{made_up(50)}/AKIA{made_up(16).upper()}+{made_up(14)}=="',
        f'if pem.startswith("-----BEGIN PRIVATE KEY-----"):  # since {"9f3c1d2e" * 5}',
        f"uses: docker://alpine:3.19.1@sha256:{'9f3c1d2e' * 8}",
        "postgres://user:password@localhost ${A}://a:${B}@c https://a:%s@b http://localhost:80/@me",
        "API_KEY=your-api-key-here TOKEN=$GITHUB_TOKEN SECRET_KEY=settings.secret_key",
        "API_KEY=process.env.openAiApiKey TOKEN=getToken2ForUser3() SECRET=conf.oauth2ClientSecret",
        "task-runner-for-the-whole-of-the-application AKIAIOSFODNN7EXAMPLE ghp_" + "x" * 36,
        "secret = x25519SharedSecret; private_key: ed25519.Ed25519PrivateKey, token = b64To32x(a)",
        f'"nextPageToken": "{made_up(30)}", PublicKeyToken=b77a5c561934e089, key: {made_up(20)}',
        f'password: "$2b$12${made_up(53)}", "token": "0x{"9f3c1d2e" * 5}"',
        "image: team/token:3f9a1c7e5b2d arn:aws:secretsmanager:eu:1:secret:prod/db-A1b2C3d4",
    ],
    ids=range(11),
)
def test_code_hashes_and_placeholders_are_left_alone(text):
    assert Secrets().redact(text) == text


@pytest.mark.parametrize(
    "form",
    [
        *["spring.datasource.password={}", "  POSTGRES_PASSWORD: {} # 生产", 'API_KEY = "{}"'],
        *['{{"accessKeySecret":"{}"}}', "连接(api_key='{}')", "'secret' => '{}',"],
        *["<password>{}</password>", "jdbc:mysql://db/a?password={}&ssl=true", 'token := "{}"'],
        *["aws_secret_access_key = {}", "User Id=sa;Password={};", r'"{{\"token\": \"{}\"}}"'],
    ],
)
@pytest.mark.parametrize("value", ["Xk9mP2vL8qR4wZ02", "3f9a1c7e5b2d8f4a", "Pr0d#Db!9xK2mQ06"])
def test_random_text_after_a_credentials_name_is_masked_in_any_syntax(form, value):
    assert Secrets().redact(form.format(value)) == form.format("[redacted]")


@pytest.mark.timeout(60)
def test_a_long_word_with_many_names_is_read_once():
    text = "token=abc/" * 200_000 + "("
    assert Secrets().redact(text) == text


def test_a_password_in_any_address_is_masked():
    text = "redis://:hunter2@cache https://ci:p%40ss/x amqp://me:p@ss:1@mq"

    assert Secrets().redact(text).startswith("redis://:[redacted]@cache")
    assert Secrets().redact(text).endswith("amqp://me:[redacted]@mq")


def test_real_code_is_not_mangled():
    folders = (Path(module.__file__).parent for module in (asyncio, email, http, wave_code))
    texts = [path.read_text("utf-8") for folder in folders for path in folder.rglob("*.py")]

    assert len(texts) > 200 and all(Secrets().redact(text) == text for text in texts)


SHAPES = ["-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----", made_up(64), "\n", "\\n"]
SHAPES += ["://", "me:", "@h", "ghp_", "TOKEN=", "eyJ", " ", "中"]


@given(st.lists(st.sampled_from(SHAPES)).map("".join))
def test_masking_keeps_every_line(text):
    assert Secrets().redact(text).count("\n") == text.count("\n")


def learnt(text):
    secrets = Secrets()
    secrets.add_text(text)
    return secrets.redact


@pytest.mark.parametrize(
    "line",
    [
        *["NODE_ENV=development", "JWT_SECRET=development", "PORT=3000", "DB_HOST=db-01.internal"],
        *["TOKEN_ISSUER=https://auth.acme.invalid", "TOKEN_AUDIENCE=acme-web-application"],
        *["PASSWORD_HASHER=argon2id", "TOKEN_ENCODING=cl100k_base", "TOKEN_STORE=FileSystemStore"],
        *["REFRESH_TOKEN_KEY=refreshToken", "PASSWORD_RESET_FROM=help@acme.invalid"],
        *[
            "LOGIN_PASSWORD=admin123",
            "DB_PASSWORD=Root@123456",
            "SESSION_SECRET=test_session_secret",
        ],
        *["GOOGLE_APPLICATION_CREDENTIALS=config/service-account.json", "API_KEY=<your key here>"],
    ],
)
def test_an_ordinary_value_in_a_secret_file_stays_readable_in_code(line):
    code = f"value = {line.partition('=')[2]!r}"

    assert learnt(line)(code) == code


@pytest.mark.parametrize(
    "value",
    [
        *[
            "p{a}ss9Xw2kQ",
            "$Xk29dk3Lq0",
            "[9Kd82mQ1x",
            "Zq8**k2Lm9s",
            "Zq8%sk2$(Lm9s",
            "it's9Kd82mQ",
        ],
        *["aB3xxxK29dLq0PzmN8", f"/{made_up(12)}/{made_up(26, 1)}", "密码很长很长123"],
    ],
)
@pytest.mark.parametrize("name", ["SECRET_KEY", "DB_PASSWORD_PROD"])
def test_a_generated_password_is_not_taken_for_a_placeholder_or_a_path(name, value):
    assert learnt(f"{name}={value} # new\n")(f"got {value}.") == "got [redacted]."


@pytest.mark.parametrize("value", ["tiger7", "correct horse battery", "admin123"])
@pytest.mark.parametrize("form", ["{}={}", "{}: {}", '"{}": "{}"', "'{}' => '{}'"])
def test_a_plain_password_is_masked_behind_its_name_in_any_syntax(form, value):
    redact = learnt(f"DB_PASSWORD={value}")

    assert redact(form.format("DB_PASSWORD", value)) == form.format("DB_PASSWORD", "[redacted]")


def test_random_text_under_any_name_is_masked_behind_it():
    assert learnt(line := "LIVE=Zk3Lm9Qw7Er5Ty1Ui8Op")(line) == "LIVE=[redacted]"


def test_a_longer_value_behind_the_same_name_is_left_whole():
    assert learnt("DB_PASSWORD=shop")("DB_PASSWORD=shop_test") == "DB_PASSWORD=shop_test"


def test_the_password_in_a_connection_string_is_masked():
    redact = learnt('{"Shop": "Server=db;User Id=sa;Password=Zebra-9-crossing;Encrypt=true"}')

    assert redact("sa;Password=Zebra-9-crossing;") == "sa;Password=[redacted];"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".netrc", "machine a.invalid login me password VALUE\n"),
        (".netrc", 'machine a.invalid\n  login me\n  password "VALUE"\n'),
        (".envrc", 'export API_TOKEN="${API_TOKEN:-VALUE}"\n'),
        ("secrets.yaml", "db:\n  password: >-\n    VALUE\n"),
    ],
)
def test_a_value_with_no_equals_sign_before_it_is_learnt(tmp_path, name, text):
    (path := tmp_path / name).write_text(text.replace("VALUE", "Zq8vLm2Xw9Rt"))
    secrets = Secrets()
    secrets.add_file(str(path))
    assert secrets.redact("refused Zq8vLm2Xw9Rt") == "refused [redacted]"
