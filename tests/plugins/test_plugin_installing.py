import asyncio
import json
import os
import socket
import subprocess

import pytest

from sandbox.servers import serving
from support.trusting import trust
from wave_code.extensions.plugins import folders
from wave_code.extensions.plugins.loading import (
    auto_update_plugins,
    fetch_missing_plugins,
    load_plugins,
)
from wave_code.extensions.plugins.plugin import PluginError
from wave_code.protocol.errors import WaveError


@pytest.fixture
async def added(plugin, market):
    await plugin("marketplace", "add", market)


def tree(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.suffix != ".lock"}


def command_of(one):
    return (one.root / "commands/fix.md").read_text()


def test_a_git_marketplace_goes_through_add_install_update_and_uninstall(
    wave, market, publish, write, loaded, home
):
    def run(*words):
        done = wave("plugin", *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "Added marketplace acme, with 1 plugin" in run("marketplace", "add", publish(market))
    assert run("list") == "Plugins:\n- lint@acme [not installed]\n"

    assert 'PreToolUse: "${CLAUDE_PLUGIN_ROOT}/check.sh" (for Edit)' in run("install", "lint@acme")
    assert run("list") == "Plugins:\n- lint@acme v1.2.0 (user) [enabled]\n"

    write(market / "lint", {".wave-plugin/plugin.json": {"version": "2"}, "commands/fix.md": "New"})
    publish(market)
    assert "Updated from v1.2.0 to lint@acme v2" in run("update", "lint")
    assert command_of(loaded()["lint"]) == "New"

    run("uninstall", "lint")
    assert loaded() == {}
    assert not tree(home / ".wave/plugins/cache")
    again = wave("plugin", "uninstall", "lint@acme")
    assert (again.returncode, "not installed" in again.stderr) == (1, True)


@pytest.mark.parametrize("answer", ["y", "n"])
def test_a_terminal_is_asked_before_a_plugin_that_runs_something(
    added, project, bare_env, loaded, answer
):
    ours, theirs = os.openpty()
    os.write(ours, f"{answer}\n".encode())
    argv = ["wave", "plugin", "install", "lint"]
    subprocess.run(argv, cwd=project, env=bare_env, stdin=theirs, stderr=theirs, stdout=theirs)
    os.close(theirs)
    shown = b""
    while b"[y/N]" not in shown:
        shown += os.read(ours, 10_000)
    os.close(ours)

    assert b"check.sh" in shown
    assert bool(loaded()) == (answer == "y")


async def test_there_is_no_marketplace_until_one_is_added(plugin, home):
    assert "No marketplaces" in await plugin("marketplace", "list")
    with pytest.raises(PluginError, match="no marketplace official"):
        await plugin("install", "x@official")
    assert not tree(home)


async def test_every_git_source_installs(
    plugin, added, offer, publish, git, write, tmp_path, loaded
):
    host = tmp_path / "host"
    repo = write(host / "acme/kit.git", {"commands/fix.md": "one", "sub/commands/fix.md": "sub"})
    url = publish(repo)
    git("tag", "-a", "v1", "-m", "One", cwd=repo)
    first = git("rev-parse", "HEAD", cwd=repo)
    publish(write(repo, {"commands/fix.md": "two"}))
    git("config", "--global", f"url.{host.as_uri()}/.insteadOf", "https://github.com/")
    sources = {
        "plain": (url, "two"),
        "tagged": (f"{url}#v1", "one"),
        "github": ({"source": "github", "repo": "acme/kit", "ref": "main"}, "two"),
        "pinned": ({"source": "url", "url": url, "ref": "main", "sha": first}, "one"),
        "subdir": ({"source": "git-subdir", "url": "acme/kit", "path": "sub"}, "sub"),
    }
    offer(*({"name": name, "source": source} for name, (source, _) in sources.items()))

    for name in sources:
        await plugin("install", name)

    assert {name: command_of(one) for name, one in loaded().items()} == {
        name: text for name, (_, text) in sources.items()
    }
    assert not (loaded()["plain"].root / ".git").exists()


async def test_a_repository_on_a_plain_file_server_installs_and_updates(
    plugin, market, publish, write, git, loaded
):
    def upload():
        publish(market)
        git("update-server-info", cwd=market)

    upload()
    with serving(market) as server:
        await plugin("marketplace", "add", f"{server.url}/.git")
        await plugin("install", "lint")
        write(market / "lint", {"commands/fix.md": "New"})
        upload()
        assert "Updated the files of lint@acme v1.2.0" in await plugin("update", "lint")
    assert command_of(loaded()["lint"]) == "New"


async def test_a_github_marketplace_is_kept_when_the_next_fetch_is_broken(
    plugin, market, publish, git, write
):
    git("config", "--global", f"url.{publish(market)}.insteadOf", "https://github.com/a/b.git")
    await plugin("marketplace", "add", "a/b#main")
    publish(write(market, {".wave-plugin/marketplace.json": "{"}))

    with pytest.raises(PluginError, match=r"a/b#main/.wave-plugin/marketplace.json is not valid"):
        await plugin("marketplace", "update")

    assert "Installed lint@acme" in await plugin("install", "lint")


async def test_an_entry_can_define_a_plugin_that_has_no_manifest(
    plugin, added, market, offer, write, loaded
):
    write(market, {f"skills/{name}/SKILL.md": name for name in ("pdf", "xlsx")})
    write(market, {"all/bare/README.md": "Nothing here"})
    server = {"go": {"command": "gopls"}}
    offer(
        {"name": "office", "source": "./", "strict": False, "skills": ["./skills/pdf"]},
        {"name": "bare", "source": "bare", "strict": False, "version": "3.0", "lspServers": server},
        metadata={"pluginRoot": "./all"},
    )

    await plugin("install", "office")
    assert "language server go: gopls" in await plugin("install", "bare")

    assert [path.read_text() for path in loaded()["office"].skills] == ["pdf"]
    assert loaded()["bare"].version == "3.0"
    assert [list(part.data) for part in loaded()["bare"].lsp_servers] == [["go"]]


async def test_the_copy_stands_alone_and_keeps_its_scripts_runnable(
    plugin, added, market, write, loaded
):
    write(market, {"common/note.md": "Shared", "lint/check.sh": "exit 0"})
    (market / "lint/check.sh").chmod(0o755)
    (market / "lint/agents").symlink_to("../common")
    (market / "lint/alias.sh").symlink_to(market / "lint/check.sh")

    await plugin("install", "lint")
    folders.remove(market)

    root = loaded()["lint"].root
    assert (root / "agents/note.md").read_text() == "Shared"
    assert (root / "alias.sh").resolve() == root / "check.sh"
    assert os.access(root / "alias.sh", os.X_OK)


@pytest.mark.parametrize(
    ("entry", "link", "cause"),
    [
        ({"name": "../x"}, None, "not a valid name"),
        ({"source": "../project"}, None, "leads outside"),
        ({"source": "./absent"}, None, "does not exist"),
        ({"source": {"source": "npm", "package": "x"}}, None, "folders and git"),
        ({"source": {"source": "url", "url": "ext::true"}}, None, "not a git URL"),
        ({"source": "file:///no/such/repository"}, None, "Cannot fetch"),
        ({"hooks": "./absent.json"}, None, "absent.json"),
        ({"commands": 3}, None, "commands"),
        ({}, "../../home", "leads outside the marketplace"),
        ({}, "..", "links to itself"),
    ],
)
async def test_a_bad_plugin_is_refused_and_nothing_changes(
    plugin, added, market, offer, tmp_path, entry, link, cause
):
    await plugin("install", "lint")
    entry = {"name": "lint", "source": "./lint"} | entry
    offer(entry)
    if link:
        (market / "lint/.claude-plugin").symlink_to(link)
    before = tree(tmp_path / "home")

    with pytest.raises(PluginError, match=cause):
        await plugin("install", f"{entry['name']}@acme")

    assert tree(tmp_path / "home") == before


async def test_the_data_folder_may_be_a_link(plugin, market, offer, home, tmp_path, loaded):
    (tmp_path / "dotfiles").mkdir()
    (home / ".wave").symlink_to(tmp_path / "dotfiles")
    offer({"name": "lint", "source": "./lint", "commands": "./commands/fix.md"})
    await plugin("marketplace", "add", market)
    await plugin("install", "lint")
    assert [path.name for path in loaded()["lint"].commands] == ["fix.md"]


async def test_a_marketplace_in_the_project_is_shared_by_a_relative_path(plugin, market, project):
    market.rename(project / "tools")
    await plugin("marketplace", "add", "tools")
    await plugin("install", "lint")

    await plugin("marketplace", "add", "tools", "-s", "project")

    saved = json.loads((project / ".wave/settings.json").read_text())
    assert saved["marketplaces"]["acme"]["source"] == {"source": "directory", "path": "./tools"}
    assert "up to date" in await plugin("update", "lint")


async def test_a_version_cannot_choose_the_folder(plugin, added, market, write, home, loaded):
    write(market, {"lint/.wave-plugin/plugin.json": {"name": "lint", "version": "../../../x"}})
    await plugin("install", "lint")
    assert loaded()["lint"].root.parent == home / ".wave/plugins/cache/acme/lint"


async def test_a_plugin_over_the_size_limit_is_refused(plugin, added, market):
    with (market / "lint/huge").open("wb") as file:
        file.truncate(folders.MOST_BYTES + 1)
    with pytest.raises(PluginError, match="1,000,000,000 bytes"):
        await plugin("install", "lint")


async def test_settings_that_cannot_be_saved_undo_the_install(plugin, added, project, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (project / ".wave").symlink_to(tmp_path / "elsewhere")

    with pytest.raises(WaveError, match="is a link"):
        await plugin("install", "lint", "-s", "project")

    assert "[not installed]" in await plugin("list")


async def test_a_silent_server_times_out_and_its_password_is_not_shown(plugin, home):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://me:hunter2@127.0.0.1:{server.getsockname()[1]}/a.git"
        with pytest.raises(PluginError, match="took over 300 ms") as caught:
            await plugin("marketplace", "add", url, env={"WAVE_PLUGIN_GIT_TIMEOUT_MS": "300"})
    assert "hunter2" not in str(caught.value)
    assert not tree(home)


async def test_an_update_keeps_the_copy_that_open_sessions_use_and_no_older(
    plugin, added, market, write, loaded
):
    await plugin("install", "lint")
    roots = [loaded()["lint"].root]
    for text in ("second", "third"):
        write(market, {"lint/commands/fix.md": text})
        await plugin("update", "lint", confirm=pytest.fail)  # it runs nothing new
        roots.append(loaded()["lint"].root)

    assert "up to date" in await plugin("update", "lint")
    assert [root.exists() for root in roots] == [False, True, True]


async def test_disabling_survives_an_update(plugin, added, market, write, loaded):
    await plugin("install", "lint")
    await plugin("disable", "lint")
    write(market, {"lint/commands/fix.md": "New"})
    await plugin("update", "lint")
    assert "(user) [disabled]" in await plugin("list")
    assert loaded() == {}

    await plugin("enable", "lint")
    assert command_of(loaded()["lint"]) == "New"


@pytest.mark.parametrize(("scope", "file"), [("project", "settings"), ("local", "settings.local")])
async def test_a_projects_scopes_reach_that_project_alone(
    plugin, added, project, market, loaded, scope, file
):
    await plugin("install", "lint", "--scope", scope)

    saved = json.loads((project / f".wave/{file}.json").read_text())
    assert saved == {"enabledPlugins": {"lint@acme": True}}
    assert (list(loaded()), list(loaded(cwd=market))) == (["lint"], [])


async def test_disabling_a_projects_plugin_leaves_the_shared_file_alone(
    plugin, added, project, loaded
):
    await plugin("install", "lint", "-s", "project")
    shared = (project / ".wave/settings.json").read_bytes()

    assert "stronger scope" in await plugin("disable", "lint", "-s", "user")
    assert "disabled in the local scope." in await plugin("disable", "lint")

    assert loaded() == {}
    assert (project / ".wave/settings.json").read_bytes() == shared


async def test_files_stay_while_another_scope_or_project_needs_them(
    plugin, added, tmp_path, loaded
):
    other = tmp_path.resolve() / "other"
    other.mkdir()
    await plugin("install", "lint")
    await plugin("enable", "lint", "-s", "local", cwd=other)
    await plugin("install", "lint", "-s", "local")

    assert "the user scope" in await plugin("uninstall", "lint", "-s", "local")
    assert str(other) in await plugin("uninstall", "lint")

    assert loaded() == {}
    root = loaded(cwd=other)["lint"].root
    await plugin("uninstall", "lint", cwd=other)
    assert not root.exists()


async def test_a_folders_plugins_wait_for_trust_and_then_install_themselves(
    plugin, market, project, write, config, bare_env, home, loaded
):
    acme = {"source": {"source": "directory", "path": "../acme"}}
    wanted = {"marketplaces": {"acme": acme}, "enabledPlugins": {"lint@acme": True}}
    write(project, {".wave/settings.json": wanted})

    assert await fetch_missing_plugins(config()) == []
    assert "No plugins" in await plugin("list")
    assert (loaded(), tree(home)) == ({}, {})

    trust(bare_env, project)
    assert "enabled but not installed" in load_plugins(config())[1][0]
    [notice] = await fetch_missing_plugins(config())
    assert "check.sh" in notice
    assert list(loaded()) == ["lint"]


async def test_an_untrusted_folder_cannot_turn_off_a_plugin(plugin, added, project, write, loaded):
    await plugin("install", "lint")
    write(project, {".wave/settings.json": {"enabledPlugins": {"lint@acme": False}}})

    assert list(loaded()) == ["lint"]
    assert "wave trust" in await plugin("disable", "lint", "-s", "project")


async def test_a_name_cannot_be_taken_over_by_another_source(
    plugin, added, market, publish, project, write
):
    await plugin("install", "lint")
    url = publish(market)
    with pytest.raises(PluginError, match="already known"):
        await plugin("marketplace", "add", url)

    theirs = {"acme": {"source": {"source": "git", "url": url}}}
    write(project, {".wave/settings.json": {"marketplaces": theirs}})
    with pytest.raises(PluginError, match="was installed from"):
        await plugin("update", "lint", trust_project=True)


async def test_removing_a_marketplace_uninstalls_its_plugins_but_spares_its_folder(
    plugin, added, market, loaded
):
    await plugin("install", "lint")
    before = tree(market)

    await plugin("marketplace", "remove", "acme")

    assert "No plugins" in await plugin("list")
    assert (loaded(), tree(market)) == ({}, before)


async def test_auto_update_runs_daily_and_never_adds_something_to_run(
    plugin, market, publish, write, config, home, loaded
):
    async def next_day():
        os.utime(next((home / ".wave/plugins/marketplaces").iterdir()), (0, 0))
        return await auto_update_plugins(config())

    await plugin("marketplace", "add", "--auto-update", publish(market))
    await plugin("install", "lint")
    publish(write(market, {"lint/commands/fix.md": "New"}))
    assert await auto_update_plugins(config()) == []

    assert "was updated" in (await next_day())[0]
    publish(write(market, {"lint/commands/fix.md": "Now !`make`"}))
    assert "would run something new" in (await next_day())[0]
    assert command_of(loaded()["lint"]) == "New"


def test_installs_at_the_same_time_lose_nothing(wave, added, offer, loaded):
    names = ["a", "b", "c"]
    offer(*({"name": name, "source": "./lint", "strict": False} for name in names))

    for process in [wave.start("plugin", "install", name) for name in [*names, "a"]]:
        _, errors = process.communicate()
        assert process.returncode == 0, errors

    assert sorted(loaded()) == names


async def test_a_cancelled_install_leaves_nothing(plugin, added, home):
    before = tree(home)
    task = asyncio.create_task(plugin("install", "lint"))
    await asyncio.sleep(0)  # it is now copying
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert tree(home) == before
    assert not any((home / ".wave/plugins/staging").iterdir())


async def test_the_users_git_hooks_and_hash_have_no_say_in_a_fetch(
    plugin, market, publish, git, write, home
):
    url = publish(market)
    write(home, {"hooks/post-checkout": "#!/bin/sh\ntouch ~/ran\n"})
    (home / "hooks/post-checkout").chmod(0o755)
    git("config", "--global", "core.hooksPath", home / "hooks")

    added = await plugin("marketplace", "add", url, env={"GIT_DEFAULT_HASH": "sha256"})

    assert added == "Added marketplace acme, with 1 plugin."
    assert not (home / "ran").exists()
