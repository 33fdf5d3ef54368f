"""The safe zone, protected paths, and rules about paths."""

import pytest

from wave_code.permissions.decide import decide, readable
from wave_code.protocol.access import Reads, Runs, Writes


@pytest.fixture
def read(policy, project):
    return lambda name, **fields: decide(policy(**fields), "Read", Reads(project / name))


@pytest.fixture
def write(policy, project):
    def run(name, tool="Write", **fields):
        return decide(policy(**fields), tool, Writes(project / name))

    return run


@pytest.mark.parametrize(
    ("mode", "verdicts"),
    [
        ("default", "allow ask ask ask"),
        ("acceptEdits", "allow ask allow ask"),
        ("plan", "allow ask deny deny"),
        ("dontAsk", "allow deny deny deny"),
        ("bypassPermissions", "allow allow allow allow"),
    ],
)
def test_each_mode_reads_and_writes_inside_and_outside_the_zone(read, write, mode, verdicts):
    found = [act(name, mode=mode).verdict for act in (read, write) for name in ("a", "../b")]

    assert found == verdicts.split()


def test_an_added_folder_is_treated_like_the_project(read, write, project):
    added = [project.parent / "extra"]

    assert read("../extra/a", added=added).verdict == "allow"
    assert write("../extra/a", added=added).mode == "acceptEdits"
    assert write("../extra/a", added=added, mode="acceptEdits").verdict == "allow"
    assert write("../extra/.git/config", added=added, mode="acceptEdits").verdict == "ask"


@pytest.mark.parametrize(
    "name",
    [
        *["out/new.txt", "out/../x", "dangling", "../project2/a", "src/../../a"],
        *[".git/hooks/x", ".git/config", ".GIT/config", "vendor/lib/.git/hooks/x", "hooks/x"],
        *[".mcp.json", ".wave/settings.json", ".wave/settings.local.json", ".claude/settings.json"],
    ],
)
def test_accepting_edits_still_asks_outside_the_zone_and_for_configuration(write, project, name):
    (project / "out").symlink_to(project.parent / "elsewhere")
    (project / "dangling").symlink_to(project.parent / "nowhere.txt")
    (project / "hooks").symlink_to(".git/hooks")

    decision = write(name, mode="acceptEdits")

    assert (decision.verdict, decision.mode) == ("ask", None)


def test_the_file_behind_linked_settings_is_protected(write, project):
    (project / ".wave").mkdir()
    (project / ".wave/settings.local.json").symlink_to("../common.json")

    assert write("common.json", mode="acceptEdits").verdict == "ask"


def test_ordinary_dot_files_are_not_protected(write):
    for name in [".gitignore", ".github/workflows/ci.yml", "AGENTS.md"]:
        assert write(name, mode="acceptEdits").verdict == "allow"


def test_only_a_rule_that_names_a_protected_path_covers_it(write):
    assert write(".wave/skills/a.md", allow=["Write", "Edit(**)"]).verdict == "ask"
    assert write(".wave/skills/a.md", allow=["Edit(.wave/skills/**)"]).verdict == "allow"


def test_plan_mode_writes_the_plan_and_nothing_else(write, home):
    plan, notes = home / ".wave/plans/p.md", home / ".wave/projects/p/memory"
    fields = {
        "mode": "plan",
        "plan_file": plan,
        "writable": [notes],
        "allow": ["Write", "Edit(**)"],
    }

    assert write(plan, **fields).verdict == "allow"
    assert write("a.py", **fields).verdict == "deny"
    assert write(notes / "a.md", **fields).verdict == "deny"


def test_the_session_reads_its_own_files_and_no_other_of_waves(read, write, home):
    own, notes = home / ".wave/projects/p/one", home / ".wave/projects/p/memory"
    fields = {"readable": [own], "writable": [notes]}

    assert read(own / "out.log", **fields).verdict == "allow"
    assert write(notes / "a.md", **fields).verdict == "allow"
    assert write(own / "out.log", **fields).verdict == "ask"
    assert read(own.with_name("two.jsonl"), **fields).verdict == "ask"


def test_a_worktree_is_written_and_its_main_checkout_never(policy, project):
    tree = project / ".wave/worktrees/fix"
    tree.mkdir(parents=True)
    bypass = policy(root=tree, fenced=project, mode="bypassPermissions")
    accepting = policy(root=tree, fenced=project, mode="acceptEdits")

    assert decide(accepting, "Edit", Writes(tree / "a.py")).verdict == "allow"
    assert decide(bypass, "Edit", Writes(project / "a.py")).verdict == "deny"
    for command in ["echo x > {}/a", "rm {}/a", "cp a {}", "cd {} && make", "git -C {} commit"]:
        assert decide(bypass, "Bash", Runs(command.format(project), tree)).verdict == "deny"
    for command in ["cp {}/a .", "git -C {} log", "git commit", "make"]:
        assert decide(bypass, "Bash", Runs(command.format(project), tree)).verdict == "allow"


@pytest.mark.parametrize(
    ("pattern", "covered", "not_covered"),
    [
        ("notes.txt", ["notes.txt", "a/notes.txt", "NOTES.txt", "a/../notes.txt"], ["notes.txt2"]),
        ("./notes.txt", ["notes.txt"], ["a/notes.txt"]),
        ("**/*.{sql,csv}", ["a.sql", ".hidden/b.csv"], ["a.sqlite"]),
        ("data/**", ["data", "data/a/b"], ["database"]),
        ("data/", ["data/a"], ["database"]),
        ("data/raw", ["data/raw/a"], ["x/data/raw"]),
        ("/data/**", ["data/a", "/data/a"], ["a"]),
        ("//data/**", ["/data/a"], ["data/a"]),
        ("~/private/**", ["../home/private/a"], ["private/a"]),
        ("../other/*", ["../other/a"], ["other/a"]),
        ("资料/**", ["资料/甲.txt"], ["资"]),
    ],
)
def test_a_deny_pattern_covers_what_it_says(read, pattern, covered, not_covered):
    fields = {"deny": [f"Read({pattern})"], "mode": "bypassPermissions"}

    assert [name for name in covered if read(name, **fields).verdict != "deny"] == []
    assert [name for name in not_covered if read(name, **fields).verdict != "allow"] == []


def test_a_project_whose_name_looks_like_a_glob_keeps_its_rules(policy, project):
    root = project / "[a]{b,c}*"

    assert (
        decide(policy(root=root, deny=["Read(./x)"]), "Read", Reads(root / "x")).verdict == "deny"
    )


def test_a_deny_rule_holds_through_links_either_way(read, files, project):
    files({"real/a": ""})
    (project / "link").symlink_to("real")

    assert read("link/a", deny=["Read(real/**)"]).verdict == "deny"
    assert read("real/a", deny=["Read(link/**)"]).verdict == "deny"


def test_an_allow_pattern_is_narrow_and_does_not_follow_a_link_out(write, project):
    (project / "gen").symlink_to(project.parent)
    rules = ["Edit(src/*)", "Write(gen/**)"]

    assert write("src/a.py", allow=rules).verdict == "allow"
    for name in ["src/deep/a.py", "x/src/a.py", "src/../a.py", "gen/a"]:
        assert write(name, allow=rules).verdict == "ask"


def test_a_rule_about_a_path_holds_for_every_tool_that_writes(write, judge, files):
    files({"db/schema/1.sql": "", "a": ""})
    fields = {"deny": ["Edit(db/schema/**)"], "mode": "bypassPermissions"}
    commands = [
        *["echo x > db/schema/1.sql", "cd db && echo x >> schema/2.sql", "rm db/*/*", "rm -r db"],
        *["sed -i s/a/b/ db/schema/1.sql", "cp a db/schema", "mv db/schema/1.sql x", "mv db x"],
        *["tee db/schema/1.sql", "sort -o db/schema/1.sql a", "find . -name '*.sql' -delete"],
        *["git restore db/schema", "dd of=db/schema/1.sql", "sudo rm db/schema/1.sql"],
        *["git rm -r db", "git mv db x", "git -C db rm -r ."],
    ]

    assert write("db/schema/2.sql", **fields).verdict == "deny"
    assert write("a", "Edit", deny=["Read(a)"], mode="acceptEdits").verdict == "deny"
    assert [c for c in commands if judge(c, **fields).verdict != "deny"] == []
    for command in ["cat db/schema/1.sql", "cp db/schema/1.sql .", "find . -name '*.o' -delete"]:
        assert judge(command, **fields).verdict == "allow"
    for command in ["git rm -r --cached .", "git mv a db"]:
        assert judge(command, **fields).verdict == "allow"


def test_a_word_that_is_also_a_denied_folders_name_is_not_a_read(judge, files):
    files({"build/a.js": ""})
    fields = {"deny": ["Read(build/**)"], "allow": ["Bash"]}

    assert judge("npm run build", **fields).verdict == "allow"
    for command in ["node build/a.js", "cp -r build x", "ls build", "tar cf - build/"]:
        assert judge(command, **fields).verdict == "deny"


def test_an_allowed_path_can_take_a_redirection(judge):
    assert judge("ls > out/list", allow=["Write(out/*)"]).verdict == "allow"
    assert judge("ls > list", allow=["Write(out/*)"]).verdict == "ask"


def test_accepting_edits_makes_folders_inside_the_zone(judge):
    assert judge("mkdir -p a/b").mode == "acceptEdits"
    assert judge("mkdir -p a/b && ls a", mode="acceptEdits").verdict == "allow"
    for command in ["mkdir ../x", "mkdir .git/x", "mkdir -m 777 x", "mkdir $X"]:
        assert judge(command, mode="acceptEdits").verdict == "ask"


def test_the_rule_offered_for_an_outside_read_covers_its_folder_but_never_home(read, home):
    offered = list(read("../docs [v2]/a.md").rules)

    assert read("../docs [v2]/b.md", allow=offered).verdict == "allow"
    assert read(home / "b", allow=list(read(home / "a").rules)).verdict == "ask"
    assert read(home).rules == ()


def test_a_search_skips_what_could_not_be_read_unasked(policy, repository):
    (repository / "alias.txt").symlink_to(".env")
    (repository / "far.txt").symlink_to("../outside/note.txt")
    may_read = readable(policy(deny=["Read(src/a.py)"], ask=["Grep(*.json)"]))
    names = ["README.md", "src/a.py", "src/b.py", "data.json", ".env", "alias.txt", "far.txt"]

    assert [name for name in names if may_read(repository / name)] == ["README.md", "src/b.py"]
