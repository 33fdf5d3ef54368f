"""Projects go from clone to commit with real package managers, and one approval for each host."""

import json
import shutil
from pathlib import Path

import pytest

from sandbox import servers
from support.needs import needs_sandbox

pytestmark = needs_sandbox

FETCH = "until curl -sf localhost:$PORT; do sleep 0.05; done"
PYTHON_PROJECT = {
    ".gitignore": ".venv\n__pycache__\n",
    "requirements.txt": "greeter\n",
    "test_app.py": "import greeter, unittest\n"
    "class Test(unittest.TestCase):\n"
    "    def test(self): self.assertEqual(greeter.GREETING, 'hello')\n",
    "app.py": "import greeter, os, wsgiref.simple_server as web\n"
    "def app(request, start): start('200 OK', []); return [greeter.GREETING.encode()]\n"
    "web.make_server('127.0.0.1', int(os.environ['PORT']), app).serve_forever()\n",
}
NODE_PROJECT = {
    ".gitignore": "node_modules\n",
    "package.json": json.dumps(
        {"scripts": {"test": "node test.js"}, "dependencies": {"greeter": "^1.0.0"}}
    ),
    "test.js": "require('assert').equal(require('greeter').a, 'hello')",
    "server.js": "require('http').createServer((_, out) => out.end(require('greeter').a))"
    ".listen(process.env.PORT, '127.0.0.1')",
}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture
def registry(tmp_path):
    """It is at a loopback address that the sandbox reaches through its proxy."""
    with servers.serving(tmp_path / "registry", "127.0.0.2") as server:
        servers.publish_wheel(tmp_path / "registry")
        servers.publish_npm_package(tmp_path / "registry", server.url)
        servers.publish_crate(tmp_path / "registry", server.url)
        yield server


@pytest.fixture
def work(sandboxed, registry, files, git, project, home, env, tmp_path):
    async def clone_to_commit(contents, install, test, serve):
        files(contents)
        git("add", ".")
        git("commit", "-m", "Add the app")
        git("update-server-info")
        (empty := tmp_path / "empty").mkdir()
        with servers.serving(project / ".git") as host:
            variables = env | {"PORT": str(servers.free_port())}
            run = await sandboxed(cwd=empty, env=variables)
            run.answer = True
            await run.text(f"git clone -q {host.url}/ .")
            await run.text(install)
            await run.text(test)
            await run.text(serve, run_in_background=True)
            assert await run.text(FETCH) == "hello"
            await run.text("echo Notes > NOTES && git add -A && git commit -qm Notes")
            run.session.stop_turns()
        assert [one.label for one in run.asked] == [
            f"localhost:{host.server_port}",
            registry.address,
        ]
        assert git("log", "-1", "--format=%s", cwd=empty) == "Notes"
        assert not (home / ".cache").exists() and not (home / ".npm").exists()

    return clone_to_commit


@pytest.mark.parametrize(
    "install",
    [
        "python -m venv --without-pip .venv && pip --python .venv install -r requirements.txt",
        pytest.param("uv venv && uv pip install -r requirements.txt", marks=needs("uv")),
    ],
)
async def test_a_python_project(work, registry, files, home, install):
    pip = f"index-url = {registry.url}/simple\ndisable-pip-version-check = 1"
    files({home / ".config/pip/pip.conf": f"[global]\n{pip}\n"})
    files({home / ".config/uv/uv.toml": f'index-url = "{registry.url}/simple"\n'})

    await work(PYTHON_PROJECT, install, ".venv/bin/python -m unittest", ".venv/bin/python app.py")


@needs("npm")
async def test_a_node_project(work, registry, files, home):
    files({home / ".npmrc": f"registry={registry.url}/\nupdate-notifier=false\naudit=false\n"})

    await work(NODE_PROJECT, "npm install", "npm test", "node server.js")


@needs("cargo")
async def test_a_new_cargo_dependency(sandboxed, registry, files, home, env):
    source = f'[source.own]\nregistry = "sparse+{registry.url}/"\n'
    files({home / ".cargo/config.toml": f'[source.crates-io]\nreplace-with = "own"\n{source}'})
    manifest = '[package]\nname = "app"\nedition = "2021"\n[dependencies]\ngreeter = "1"\n'
    files({"Cargo.toml": manifest, "src/main.rs": 'fn main() { print!("{}", greeter::GREETING) }'})
    rustup = Path(shutil.which("cargo")).parents[2] / ".rustup"
    settings = {"sandbox": {"allowedDomains": [registry.address]}}
    run = await sandboxed(settings, env=env | {"RUSTUP_HOME": str(rustup)})

    assert await run.text("cargo run -q") == "hello"
    assert not (home / ".cargo/registry").exists()


@needs("uvx")
async def test_uvx_runs_a_tool_beside_the_installed_ones(sandboxed, registry, files, home):
    files({home / ".config/uv/uv.toml": f'index-url = "{registry.url}/simple"\n'})
    files({home / ".local/share/uv/tools/own/note": "installed\n"})
    run = await sandboxed({"sandbox": {"allowedDomains": [registry.address]}})

    greet = "uvx -q --from greeter python -c 'import greeter; print(greeter.GREETING)'"

    assert await run.text(f"{greet}; cat ~/.local/share/uv/tools/own/note") == "hello\ninstalled"
