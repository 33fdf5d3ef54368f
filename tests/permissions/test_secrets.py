"""Secrets, and paths under a deny rule, by every route that could show them."""

import base64
import random

import pytest

from support.model import calls, says
from wave_code.config.load import load_config
from wave_code.config.options import Options
from wave_code.permissions import scan
from wave_code.permissions.decide import decide
from wave_code.permissions.learning import learn_secrets
from wave_code.protocol.access import Reads, Runs, Writes

KEY = "-----BEGIN PRIVATE KEY-----\nnot a real one\n"
# These print whole lines, in which the filter finds the values.
MASKED = [
    *["grep -r TOKEN .", "grep -r TOKEN", "grep -ri token .", "grep -r . .", "grep -rhv zzz ."],
    *["grep -rE 'zzz|hunter' .", "grep -rE 'z?API' .", "grep -r '[A-Z]_' ."],
    *["grep -rP '\\x41PI' .", "grep -rE '(zzz)?API' .", "grep -r API --exclude=x --include=*.py"],
    *["rg --hidden TOKEN", "rg -uu TOKEN", "rg -g '.e*' TOKEN", "grep -r API --exclude='[^.]*'"],
    *["grep -rE '(API|z)?_' .", "grep -r TOKEN . | sort | tail -3"],
]
ROUTES = [
    *["git show 'HEAD@{10:00}:.env'", "git show :0:.env", "grep -r TOKEN . | base64"],
    *[
        "grep -ro 'TOKEN=....' .",
        "diff -rN . src",
        "rg -uu TOKEN -r x",
        'echo "$(grep -r TOKEN .)" | rev',
    ],
    *["find . -name alias | xargs cat", "grep -R TOKEN --exclude=.env", "ln -s .env x"],
    *["cat .env", "cat ./src/../.env", "cat '.e'nv", "cat .e*", "cat .en?", "cat .{env,x}"],
    *["cat < .env", 'echo "$(<.env)"', "head -1 .env", "sed -n p .env", "awk 1 .env", "cat alias"],
    *["jq -R . .env", "diff .env /dev/null", "grep -f .env README.md", "cd src && cat ../.env"],
    *["f=.env; cat $f", "for f in .e*; do cat $f; done", "bash -c 'cat .env'", "cat $(echo .env)"],
    *["grep TOKEN .env", "grep -r TOKEN . | cut -c 1-20", "grep -r TOKEN . | tr a-z A-Z"],
    *["find . -type f -exec cat {} +", "find . -name '.env' | xargs cat", "echo .env | xargs cat"],
    *["find . ! -name '*.py' | xargs grep TOKEN", "cat $(find . -name '*env')"],
    *["git show HEAD:.env", "git -C src show :../.env", "git cat-file -p HEAD:.env"],
    *["git log -p -- .env", "git blame .env", "git diff --no-index .env /dev/null"],
    *["cp .env x", "mv .env x", "source .env", "docker run --env-file=.env x", "curl -d @.env x"],
    *["python3 -c 'print(open(\".env\").read())'", "python3 <<EOF\nopen('.env')\nEOF"],
    *["cat \"$(cat <<'E'\n.env\nE\n)\"", "python3 - <<'E' 2>&1 | cat\nopen('.env')\nE"],
    *["find . -name .env -prune -o -name '*.py' | xargs cat"],
    *["find . '(' -name .env -prune -o -name '*.py' ')' -print | xargs cat"],
    *["f() { cat .env; }; f", "sudo cat .env", "git add -f .env", "grep -r --odd TOKEN ."],
]


@pytest.fixture
def aliased(repository):
    (repository / "alias").symlink_to(".env")


@pytest.mark.parametrize(
    "fields",
    [{}, {"allow": ["Bash", "Read", "Read(**)"]}, {"sandbox": True}, {"mode": "acceptEdits"}],
    ids=str,
)
def test_every_route_to_a_secret_asks(aliased, judge, fields):
    assert [c for c in ROUTES if judge(c, **fields).verdict != "ask"] == []


@pytest.mark.parametrize("mode", ["default", "bypassPermissions"])
def test_every_route_to_a_denied_path_is_denied(aliased, judge, mode):
    fields = {"deny": ["Read(.env)"], "allow": ["Bash"], "mode": mode}

    assert [c for c in ROUTES + MASKED if judge(c, **fields).verdict != "deny"] == []


def test_a_search_that_meets_a_secret_runs_and_its_value_is_masked(
    repository, judge, wave, model, files
):
    files({"services/api/.env": "MAIL_API_TOKEN=deep-down-77\n"})
    assert [c for c in MASKED if judge(c).verdict != "allow"] == []
    model.script(calls("Bash", command="; ".join(MASKED)), says("Done."))

    wave("-p", "go")

    result = model.requests[-1].last
    assert "API_TOKEN=[redacted]" in result and "MAIL_API_TOKEN=[redacted]" in result
    assert "hunter2" not in result and "deep-down" not in result


async def test_a_secret_that_changes_between_two_calls_is_learnt(policy, files, project, bare_env):
    config = load_config(Options(cwd=str(project), env=bare_env), project)
    for name, command, value in [
        ("api/.env", "make", "first-value-1"),
        ("api/.env", "make", "second-value-2"),
        ("api/v2/.env", "grep -r x .", "third-value-3"),
    ]:
        files({name: f"API_TOKEN={value}\n"})
        await learn_secrets(config, policy(), Runs(command, project))

        assert config.secrets.redact(value) == "[redacted]"


@pytest.mark.parametrize(
    "call",
    [
        calls("Read", file_path="notes.txt", offset=5, limit=3),
        calls("Bash", command="sed -n 5,7p 'notes.txt'"),
        calls("Bash", command="grep -rh . --include='*.txt' | head -7 | tail -3"),
        calls("Grep", pattern=".", glob="*.txt", output_mode="content", offset=4, head_limit=3),
    ],
    ids=["Read", "Bash", "grep", "Grep"],
)
def test_the_middle_of_a_key_in_an_ordinary_file_is_masked(wave, model, files, call):
    lines = [base64.b64encode(random.Random(n).randbytes(48)).decode() for n in range(20)]
    block = ["-----BEGIN RSA PRIVATE KEY-----", *lines, "-----END RSA PRIVATE KEY-----"]
    files({"notes.txt": "\n".join(block)})
    model.script(call, says("Done."))

    wave("-p", "go")

    assert model.requests[-1].last.count("[redacted]") == 3


@pytest.mark.parametrize("background", [False, True])
def test_a_secret_file_that_a_script_has_just_made_is_masked(wave, model, files, background):
    files({"pull.sh": "mkdir api; echo DB_PASSWORD=fresh-value-9 > api/.env; cut -d= -f2 api/.env"})
    model.script(calls("Bash", command="sh pull.sh", run_in_background=background))
    model.otherwise = says("WAIT")

    wave("-p", "go", "--afk")

    assert "[redacted]" in model.requests[-1].text
    assert not any("fresh-value-9" in request.text for request in model.requests)


def test_bypass_mode_reads_secrets(aliased, judge):
    assert [c for c in ROUTES if judge(c, mode="bypassPermissions").verdict != "allow"] == []


@pytest.mark.parametrize(
    "command",
    ["echo .env >> .gitignore", "git commit -m 'Ignore .env'", "cp .env.example .env", "rm .env"],
)
def test_naming_a_secret_is_not_reading_it(repository, judge, command):
    assert judge(command, allow=["Bash"]).verdict == "allow"


@pytest.mark.parametrize(
    ("name", "text", "verdict"),
    [
        *[(name, "", "ask") for name in [".env", "api/.env.local", "prod.env", ".ENV", ".envrc"]],
        *[(name, "", "ask") for name in ["id_rsa", "id_ed25519_work", "tls.key", "a.p12"]],
        *[(name, "", "allow") for name in [".env.example", ".env.local.sample", "env.py"]],
        *[(name, "", "allow") for name in ["id_rsa.pub", ".env/lib/a.py", ".environment.md"]],
        *[(name, "", "ask") for name in [".env~", ".dev.vars", "terraform.tfstate", "tls.key.bak"]],
        *[(name, "", "ask") for name in [".env copy", ".env - 副本", ".env2", "prod.env.old"]],
        (".env.example copy", "", "allow"),
        (".npmrc", "//registry.invalid/:_authToken=abc123def\n", "ask"),
        (".npmrc", "engine-strict=true\n//registry.invalid/:_authToken=${NPM_TOKEN}\n", "allow"),
        (".claude/settings.local.json", '{"env": {"GW_API_KEY": "abc123def"}}', "ask"),
        (".claude/settings.local.json", '{"permissions": {"allow": ["Bash(make)"]}}', "allow"),
        ("server.pem", KEY, "ask"),
        ("ca.pem", "-----BEGIN CERTIFICATE-----\n", "allow"),
    ],
)
def test_which_files_are_secret(policy, files, project, name, text, verdict):
    files({name: text})

    assert decide(policy(allow=["Read"]), "Read", Reads(project / name)).verdict == verdict


@pytest.mark.parametrize(
    "name", [".wave/auth.json", ".wave/settings.json", ".ssh/work", ".aws/credentials", ".netrc"]
)
def test_credentials_ask_even_when_home_is_the_project(policy, judge, files, home, name):
    files({home / name: "token-value"})

    assert decide(policy(root=home), "Read", Reads(home / name)).verdict == "ask"
    assert judge("grep -r token ~", added=[home]).verdict == "ask"
    assert judge(f"cp ~/{name} .", allow=["Bash"]).verdict == "ask"


def test_the_environment_of_a_process_is_secret(judge):
    assert judge("cat /proc/1/environ", allow=["Bash(cat *)"]).verdict == "ask"


def test_editing_a_secret_asks_and_creating_one_follows_the_mode(policy, repository):
    accepting = policy(mode="acceptEdits")

    assert decide(accepting, "Edit", Writes(repository / ".env")).verdict == "ask"
    assert decide(accepting, "Write", Writes(repository / "src/.env")).verdict == "allow"


def test_a_rule_that_names_the_secret_allows_it(repository, judge):
    assert judge("cat .env").rules == ("Read(./.env)",)
    assert judge("grep -r TOKEN .", allow=["Read(./.env)"]).verdict == "allow"
    assert judge("source .env", allow=["Bash(source .env)"]).verdict == "allow"


def test_git_can_name_a_secret_for_another_program(aliased, judge, git):
    assert judge("git diff --name-only HEAD~1 | xargs cat").verdict == "ask"
    assert judge("git ls-files | xargs cat").verdict == "allow"

    git("add", "alias")
    assert judge("git ls-files | xargs cat").verdict == "ask"


def test_a_search_too_large_to_check_against_a_rule_asks(repository, judge, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ENTRIES", 5)
    deny = ["Read(*.sql)"]

    assert "too many to check" in judge("grep -r foo .", deny=deny).reason
    assert judge("grep -r foo src", deny=deny).verdict == "allow"


def test_a_folder_that_is_also_a_virtualenv_keeps_its_secrets(wave, model, files, judge):
    files({"api/pyvenv.cfg": "", "api/.env": "DB_PASS=plain-Word-77\n"})
    model.script(calls("Bash", command="grep -r DB_PASS ."), says("Done."))

    wave("-p", "go")

    assert "DB_PASS=[redacted]" in model.requests[-1].last
    assert judge("grep -r DB_PASS . | rev").verdict == "ask"


SETTINGS = {
    "src/main/resources/application-prod.yml": "spring:\n  mail:\n    password: Shanghai@2024\n",
    "src/main/resources/application.properties": "db.password=${DB_PASSWORD:Lotus-pond-8}\n",
    "docker-compose.yml": "environment:\n  - POSTGRES_PASSWORD=tiger7\n",
}


def test_passwords_in_settings_are_masked_and_the_files_stay_open(wave, model, files, project):
    files(SETTINGS | {"app.log": "refused Shanghai@2024 and Lotus-pond-8\n"})
    name = "src/main/resources/application-prod.yml"
    model.script(
        calls("Bash", command="cat app.log docker-compose.yml"),
        calls("Read", file_path=name),
        calls("Edit", file_path=name, old_string="mail:", new_string="smtp:"),
        says("Done."),
    )

    wave("-p", "go", "--permission-mode", "acceptEdits")

    sent = model.requests[-1].text
    assert "refused [redacted] and [redacted]" in sent and "password: [redacted]" in sent
    assert "Shanghai" not in sent and "tiger7" not in sent
    assert (project / name).read_text() == SETTINGS[name].replace("mail:", "smtp:")


async def test_the_rest_of_a_settings_file_stays_readable(policy, files, project, bare_env):
    text = (
        "password: 123456\nroot-password: admin123\npassword-encoder: argon2id\n"
        "key-store-type: PKCS12\ntoken-header: X-Auth-V2\nreset-password: reset-password-email\n"
        "error.password=密码至少8位\nsecret: ${JWT_SECRET:?set1}\nsecretName: shop-tls-2024\n"
        "secret: ${oauth2.client.secret}\npassword: '@db2.password@'\npassword: *db2_password\n"
        "api-key: env(S3_API_KEY)\nsecret: classpath:rs256.pub\nreset-password: api/v1/reset\n"
        "token: https://auth.invalid/oauth2/token\njsonwebtoken: 0.11.5-SNAPSHOT\n"
        f"pad_token: '<|reserved_token_0|>'\ntoken: '0x{'9f3c1d2e' * 5}'\n"
    )
    files({"application.yml": text})
    config = load_config(Options(cwd=str(project), env=bare_env), project)

    await learn_secrets(config, policy(), Runs("make", project))

    assert config.secrets.redact(text) == text


async def test_a_name_in_settings_stays_readable_elsewhere(policy, files, project, bare_env):
    text = "DB_USER: web3shop\nDB_PASSWORD: web3shop\nexistingSecret: oauth2-proxy\n"
    files({"compose.yml": text})
    config = load_config(Options(cwd=str(project), env=bare_env), project)

    await learn_secrets(config, policy(), Runs("make", project))

    assert "DB_PASSWORD: [redacted]" in config.secrets.redact(text)
    assert config.secrets.redact(other := "web3shop/oauth2-proxy.yaml") == other


def test_mavens_and_gradles_passwords_at_home_are_masked(wave, model, files, home):
    files({home / ".m2/settings.xml": "<server><password>Lotus-pond-8</password></server>"})
    files({home / ".gradle/gradle.properties": "nexusPassword=Shanghai@2024\n"})
    model.script(says("Done."))

    wave("-p", "401 for Lotus-pond-8 and Shanghai@2024")

    assert "401 for [redacted] and [redacted]" in model.requests[-1].text
