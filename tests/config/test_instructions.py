import os
import re
from pathlib import Path

import pytest

from wave_code.extensions.instructions import load_instructions
from wave_code.permissions.build import policy_for
from wave_code.permissions.decide import readable


@pytest.fixture
def read(load):
    def instructions(*args, **options):
        config = load(*args, **options)
        return load_instructions(config, readable(policy_for(config)))

    return instructions


def marks(instructions):
    return re.findall(r"<(\w+)>", instructions.text)


def test_files_load_from_the_users_down_to_the_working_directory(read, put, home, project, git):
    put(home / ".wave/AGENTS.md", "<user>")
    put(project.parent / "AGENTS.md", "<above>")
    put(project / "AGENTS.md", "<top>")
    put(project / "CLAUDE.md", "<hidden>")
    put(project / ".claude/CLAUDE.md", "<hidden>")
    put(project / "a/CLAUDE.md", "<middle>")
    put(project / "a/b/agents.md", "<here>")
    put(project / "a/b/CLAUDE.local.md", "<local>")
    put(project / "a/b/c/AGENTS.md", "<below>")
    found = read(project / "a/b")
    assert marks(found) == ["user", "top", "middle", "here", "local"]
    assert len(found.files) == 5 and not found.problems


def test_a_project_may_keep_its_file_in_claudes_folder(read, put, project):
    put(project / ".claude/CLAUDE.md", "<project>")
    assert marks(read()) == ["project"]


def test_no_files_send_nothing(read):
    assert read().text == ""


def test_an_untouched_user_stub_gives_way_to_claudes_file(read, put, home):
    put(home / ".wave/AGENTS.md", "# User Memory\n\n")
    put(home / ".claude/CLAUDE.md", "<claude>")
    assert marks(read()) == ["claude"]
    put(home / ".wave/AGENTS.md", "# User Memory\n\n- <mine>")
    assert marks(read()) == ["mine"]


def test_the_users_file_may_be_a_link_and_import_from_anywhere(read, put, home):
    put(home / "notes.md", "<notes>")
    target = put(home / "dotfiles/agents.txt", "<user> @~/notes.md")
    (home / ".wave").mkdir()
    (home / ".wave/AGENTS.md").symlink_to(target)
    assert marks(read()) == ["user", "notes"]


def test_imports_nest_once_each_and_code_is_not_an_import(read, put, project):
    text = (
        "参见@docs/a.md。See @my\\ file.md. `@no.md`\n```\n@no.md\n```\nme@no.md @ann @types/node"
    )
    put(project / "AGENTS.md", text)
    put(project / "docs/a.md", "<a> @b.md @../AGENTS.md")
    put(project / "docs/b.md", "<b> @a.md")
    put(project / "my file.md", "<spaced>")
    put(project / "no.md", "<no>")
    found = read()
    assert marks(found) == ["a", "b", "spaced"] and not found.problems


def test_what_is_left_out_is_announced(read, put, project):
    put(project / "AGENTS.md", "<top> @gone.md @big.md @logo.png @1.md @pipe")
    put(project / "big.md", "x" * 200_001)
    put(project / "logo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)))
    os.mkfifo(project / "pipe")
    for number in range(1, 8):
        put(project / f"{number}.md", f"<n{number}> @{number + 1}.md")
    found = read()
    assert marks(found) == ["top", "n1", "n2", "n3", "n4", "n5"]
    names = [problem.split()[1] for problem in found.problems]
    assert names == ["gone.md", "big.md", "logo.png", "6.md"]


def test_the_total_is_bounded(read, put, project):
    for name in "abc":
        put(project / f".wave/rules/{name}.md", f"<{name}>" + "x" * 150_000)
    found = read()
    assert marks(found) == ["a", "b"] and "may total" in found.problems[0]


@pytest.mark.parametrize("route", ["import", "home", "link", "imported link", "rules link"])
def test_only_a_trusted_folder_reaches_outside_the_safe_zone(read, put, home, project, route):
    outside = put(home / "notes/private.md", "<outside>")
    if route == "link":
        (project / "AGENTS.md").symlink_to(outside)
    elif route == "rules link":
        (project / ".wave").mkdir()
        (project / ".wave/rules").symlink_to(outside.parent)
    else:
        (project / "link.md").symlink_to(outside)
        name = {"import": "../home/notes/private.md", "home": "~/notes/private.md"}
        put(project / "AGENTS.md", f"@{name.get(route, 'link.md')}")
    put(project / ".wave/settings.json", {"permissions": {"additionalDirectories": [str(home)]}})
    found = read()
    assert marks(found) == [] and "not trusted" in found.problems[0]
    assert marks(read(trust_project=True)) == ["outside"]
    assert marks(read(add_dirs=(str(outside.parent),))) == ["outside"]


def test_trust_does_not_open_secrets_or_denied_files_to_an_import(read, put, project):
    put(project / "AGENTS.md", "@.env @plans.md sk-0123456789")
    put(project / ".env", "<secret>")
    put(project / "plans.md", "<denied>")
    env = {"WAVE_API_KEY": "sk-0123456789"}
    found = read(env=env, trust_project=True, disallowed_tools=("Read(plans.md)",))
    assert marks(found) == [] and len(found.problems) == 2
    assert "sk-0123456789" not in found.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_instructions_read_the_same_however_they_were_saved(read, put, project, encoding):
    text = "# 项目约定\n\n提交之前请先运行全部测试。"
    put(project / "AGENTS.md", text.replace("\n", "\r\n").encode(encoding))
    assert read().text.endswith(f":\n\n{text}")


def test_a_rule_replaces_a_weaker_one_of_its_name_but_not_without_trust(read, put, home, project):
    put(home / ".claude/rules/a.md", "<weakest>")
    put(home / ".wave/rules/a.md", "<user>")
    put(project / ".claude/rules/a.md", "<claude>")
    put(project / ".wave/rules/a.md", "<project>")
    put(project / ".claude/rules/deep/b.md", "---\npriority: 1\n---\n<deep>")
    assert marks(read(trust_project=True)) == ["project", "deep"]
    assert sorted(marks(read())) == ["deep", "project", "user"]


@pytest.mark.parametrize(
    ("paths", "matching", "other"),
    [
        ("src/**/*.{ts,tsx}", "src/.a/b.tsx", "lib/b.ts"),
        ("\n  - '*.py'\n  - docs/", "docs/a/b.md", "src/a.py"),
        ("./a/*.{c,h}, b/*", "b/x", "c/x"),
        ("[**/*.go, x]", "a/b.go", "../b.go"),
        ("['src/**', '!src/gen/**']", "src/中.py", "src/gen/a.py"),
    ],
)
def test_a_rule_with_paths_waits_for_a_match(read, put, project, paths, matching, other):
    put(project / ".wave/rules/x/a.md", f"---\npaths: {paths}\n---\nBe careful.")
    found = read()
    assert found.text == ""
    assert found.rules_for(project / matching) == {"x/a.md": "Be careful."}
    assert found.rules_for(project / other) == found.rules_for(Path("/elsewhere")) == {}


def test_a_pattern_that_expands_without_bound_is_refused(read, put, project):
    put(project / ".wave/rules/a.md", f"---\npaths: x{'{a,b}' * 40}\n---\nHi")
    found = read()
    assert found.rules_for(project / "x") == {} and "500 patterns" in found.problems[0]


@pytest.mark.parametrize(
    "text",
    [
        "请参考@docs/规范.md中的要求",
        "见“@docs/规范.md”",
        "见《＠docs/规范.md》",
        "See @docs/规范.md#naming",
        "参考@张三和@docs/规范.md的内容",
    ],
)
def test_an_import_needs_no_spaces_around_it(read, put, project, text):
    put(project / "AGENTS.md", text)
    assert "docs/规范.md out of the instructions" in read().problems[0]
    put(project / "docs/规范.md", "<style>")
    assert marks(read()) == ["style"] and not read().problems


@pytest.mark.parametrize(
    "paths", ["src/api", "lib/**，src/api/**", '["!tests/**"]', '["**", "!tests"]']
)
def test_paths_may_name_a_folder_or_only_exceptions(read, put, project, paths):
    put(project / ".claude/rules/api.md", f"---\npaths: {paths}\n---\n<api>")
    assert read().rules_for(project / "src/api/v1/users.py") == {"api.md": "<api>"}
    assert read().rules_for(project / "tests/test_users.py") == {}
