import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from wave_code.protocol.access import Reads
from wave_code.tools.search import decoded_search, engine

GBK = "# 计算两个数的和 needle\nx = 1\n".encode("gbk")
NOTHING = "No matches. Binary files are skipped."
SKIPPED = "[Not searched unless given as path (ignored): .venv/, dist/]"


@pytest.fixture
def tree(project):
    def make(files):
        for age, (name, data) in enumerate(files.items()):
            path = project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data if isinstance(data, bytes) else data.encode())
            os.utime(path, (1000 - age, 1000 - age))

    return make


@pytest.fixture
def sample(tree):
    tree(
        {
            "top.py": "needle\n",
            "src/a.py": "one\nneedle\nthree\nfour\nfive\nNeedle needle\n",
            "src/deep/b.ts": "needle\n",
            ".github/ci.yml": "needle\n",
            ".gitignore": "dist/\n",
            "dist/out.js": "needle\n",
            ".venv/.gitignore": "*\n",
            ".venv/lib/c.py": "needle\n",
            ".git/config": "needle\n",
            "blob.bin": b"needle\0",
        }
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "*.py"}, "top.py src/a.py"),
        ({"pattern": "**/*.{ts,yml,js}"}, "src/deep/b.ts .github/ci.yml"),
        ({"pattern": "src/*"}, "src/a.py"),
        ({"pattern": "./*.py"}, "top.py"),
        ({"pattern": "*/*/*.ts"}, "src/deep/b.ts"),
        ({"pattern": "src/**"}, "src/a.py src/deep/b.ts"),
        ({"pattern": "*.ts", "path": "src"}, "src/deep/b.ts"),
        ({"pattern": "dist/*.js"}, "dist/out.js"),
        ({"pattern": "*.py", "path": ".venv"}, ".venv/lib/c.py"),
        ({"pattern": "config"}, "No files match."),
    ],
)
async def test_glob_lists_the_newest_first(box, sample, arguments, expected):
    assert (await box.text("Glob", **arguments)).split() == expected.split()


async def test_glob_says_when_only_ignored_files_match(box, sample):
    assert "git ignores them: dist/out.js" in await box.text("Glob", pattern="out.js")


async def test_glob_names_the_ignored_files_beside_those_that_it_lists(box, tree):
    tree({".gitignore": "*.log\n.env\n", "logs/.gitkeep": "", "logs/a.log": "", "logs/.env": "A=1"})
    assert await box.text("Glob", pattern="logs/*") == (
        "logs/.gitkeep\n[These match, but git ignores them: logs/a.log]"
    )


async def test_glob_says_what_the_limit_left_out(box, sample):
    assert (await box.text("Glob", pattern="*.py", limit=1)).startswith(
        "top.py\n[The newest 1 of 2"
    )


async def test_a_folder_inside_a_glob_is_what_the_policy_judges(box, project, home):
    (home / "notes.txt").touch()
    tool = box.tools["Glob"]
    for pattern in (f"{home}/*.txt", "~/*.txt", "../home/*.txt"):
        access = tool.access(tool.parse({"pattern": pattern}), box.workspace)
        assert Reads(access.path.resolve()) == Reads(home)
        assert await box.text("Glob", pattern=pattern) == str(home / "notes.txt")
    assert await box.text("Glob", pattern="*/../../home/*.txt") == "No files match."


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ".github/ci.yml\nsrc/a.py\nsrc/deep/b.ts\ntop.py"),
        ({"type": "python"}, "src/a.py\ntop.py"),
        ({"glob": "*.{ts,yml}"}, ".github/ci.yml\nsrc/deep/b.ts"),
        ({"glob": "*.py,*.ts !src/deep"}, "src/a.py\ntop.py"),
        ({"glob": "src/deep/*.ts", "path": "src"}, "src/deep/b.ts"),
        ({"glob": "./*.py"}, "top.py"),
        ({"path": "dist"}, "dist/out.js"),
        ({"path": ".venv"}, ".venv/lib/c.py"),
        ({"path": "src", "output_mode": "count"}, "src/a.py:2\nsrc/deep/b.ts:1"),
        ({"glob": "top.py", "output_mode": "content"}, "top.py:1:needle"),
        ({"glob": "top.py", "output_mode": "content", "-n": False}, "top.py:needle"),
        (
            {"path": "src/a.py", "output_mode": "content", "-C": 1, "-B": 0},
            "2:needle\n3-three\n--\n6:Needle needle",
        ),
        ({"pattern": "NEEDLE n", "-i": True}, "src/a.py"),
        ({"pattern": "NEEDLE"}, f"{NOTHING}\n{SKIPPED}"),
        ({"pattern": "NEEDLE n", "case_insensitive": True}, "src/a.py"),
        ({"pattern": "NEEDLE n", "case_sensitive": False, "include": "*.py"}, "src/a.py"),
        ({"pattern": "one|two", "literal": True, "path": "src"}, NOTHING),
        ({"pattern": "three", "-A": 1}, "src/a.py:3:three\nsrc/a.py-4-four"),
        ({"type": "cobol"}, f"No file to search: check path, glob and type.\n{SKIPPED}"),
        ({"offset": 1, "head_limit": 1}, "src/a.py\n[Found 4 files. Continue with offset 2.]"),
    ],
)
async def test_grep(box, sample, arguments, expected):
    assert await box.text("Grep", **{"pattern": "needle", **arguments}) == expected


@pytest.mark.parametrize(
    "pattern", [r"start\(\n  中\n\)", r"start\(.*?\)", r"^start\($\s+[^\n]+[\n]\)$", "t\\(\n.*\\)"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_multiline_shows_every_line_of_a_match(box, tree, pattern, encoding):
    tree({"a": "前\r\nstart(\r\n  中\r\n)\r\nend\r\n".encode(encoding)})
    text = await box.text("Grep", pattern=pattern, multiline=True, output_mode="content")
    assert text == "a:2:start(\na:3:  中\na:4:)"


@pytest.mark.parametrize("pattern", ["needle", "两个数"])
async def test_files_in_other_encodings_are_searched(box, tree, pattern):
    text = GBK.decode("gbk")
    tree({"gbk": GBK, "stray": text.encode()[:-7] + b"\x99\n", "utf16": text.encode("utf-16")})
    assert await box.text("Grep", pattern=pattern, output_mode="count") == "gbk:1\nstray:1\nutf16:1"
    found = await box.text("Grep", pattern=pattern, path="gbk", output_mode="content", context=1)
    assert found == "1:# 计算两个数的和 needle\n2-x = 1"


async def test_a_file_that_is_saved_again_as_gbk_is_still_found(box, tree):
    for data in (GBK.decode("gbk"), GBK):
        tree({"a": data})
        assert await box.text("Grep", pattern="两个数") == "a"


SENTENCES = {
    "gbk": "计算两个数的和，并返回结果",
    "big5": "計算兩個數的和，並返回結果",
    "cp932": "設定ファイルを読み込んで表示する",
    "cp1251": "Привет, это проверка файла",
    "cp1252": "Größe der Datei für alle Fälle",
    "utf-16": "计算 Größe 🙂",
    "utf-8-sig": "Привет 两个数 🙂",
}
ATOMS = [*"数計フеПö，ex ", ".", r"\w", r"\W", r"\s", r"\S", "[^a]", "[a-z]", "[一-龥]", r"\p{Han}"]
ATOMS += [r"\n", "(数|der)", r"(?:(\w)\1?)"]
ASSERTIONS = ["^", "$", r"\b", r"\B", "(?=.)", "(?<!x)", r"(?!\w)"]
REPEATED = st.builds(
    str.__add__, st.sampled_from(ATOMS), st.sampled_from(["", "", "+", "?", "{2}"])
)
PATTERNS = st.lists(REPEATED | st.sampled_from(ASSERTIONS), min_size=1, max_size=4).map("".join)


@settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(pattern=PATTERNS, ignore_case=st.booleans(), multiline=st.booleans())
async def test_a_search_finds_the_same_in_every_encoding(
    box, tree, pattern, ignore_case, multiline
):
    for encoding, sentence in SENTENCES.items():
        text = f"x = 1\n{sentence}\nnext {sentence} end\n"
        saved = text.replace("\n", "\r\n").encode(encoding)
        tree({f"clean/{encoding}": text, f"saved/{encoding}": saved})
    options = {"pattern": pattern, "-i": ignore_case, "multiline": multiline, "-n": True}
    clean = await box.text("Grep", path="clean", **options)
    assert await box.text("Grep", path="saved", **options) == clean.replace("clean/", "saved/")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"(?<=one )t\w+", "1:one two two"),
        (r"(\w+) \1", "1:one two two"),
        (r"(?x) three \s four  # a comment", "3:three four"),
        (r"one \Ktwo", "1:one two two"),
        (r"two\n\nthree", "1:one two two\n2:\n3:three four"),
        (r"^$", "2:"),
        (r"four\r$", "3:three four"),
        ("-?--flag", "4:--flag"),
        ("map{}", "5:中 map{}"),
        (r"^(?=.*map)(?=\x{4e2d})", "5:中 map{}"),
    ],
)
async def test_the_pattern_s_whole_syntax_works_in_a_tree(box, tree, pattern, expected):
    tree({"a": "one two two\n\nthree four\r\n--flag\n中 map{}", "b": "other\n"})
    found = await box.text("Grep", pattern=pattern, output_mode="content")
    assert found.replace("a:", "") == expected


async def test_a_file_larger_than_one_piece_keeps_its_line_numbers(box, tree, monkeypatch):
    monkeypatch.setattr(decoded_search, "EDIT_LIMIT", 100)
    tree({"log": "中文\n" * 100 + "needle\n" + "filler\n" * 100 + "needle"})
    assert await box.text("Grep", pattern="needle", n=True) == "log:101:needle\nlog:202:needle"


async def test_pages_of_a_long_result_follow_each_other(box, tree, monkeypatch):
    monkeypatch.setattr(engine, "_BATCH", 10)
    tree({f"{n:02}": "x\nx\nx\n" for n in range(9)})
    first = await box.text("Grep", pattern="x", n=True, head_limit=4)
    assert first.endswith(
        "01:1:x\n[Found 6 matches in 2 files, and 7 more files that may match. "
        "Continue with offset 4.]"
    )
    last = await box.text("Grep", pattern="x", n=True, offset=25, head_limit=4)
    assert last == "08:2:x\n08:3:x"


async def test_each_repository_has_its_own_ignore_rules(box, tree, project):
    tree(
        {
            ".git/HEAD": "",
            ".gitignore": "build/\n",
            "build/a": "needle",
            "module/.git": "gitdir: ../.git/modules/module\n",
            "module/build/make.py": "needle",
            "nested/.git/HEAD": "needle",
            "nested/.gitignore": "out\n",
            "nested/out": "needle",
            "nested/build/b.py": "needle",
            "../.gitignore": "*.py\n",
        }
    )
    assert await box.text("Grep", pattern="needle") == "module/build/make.py\nnested/build/b.py"
    assert await box.text("Glob", pattern="*.py") == "module/build/make.py\nnested/build/b.py"


@pytest.mark.parametrize(
    "name",
    ["kept.log", "dist/deep/a.js", "dist/[a] {b}*!#\\ ", "dist/说明\t", "dist/a\nb", "inner/a.out"],
)
async def test_a_tracked_file_is_found_though_an_ignore_rule_matches(box, tree, git, project, name):
    rules = {".gitignore": "*.log\ndist/\n", "inner/.gitignore": "*.out\n"}
    others = ["other.log", "dist/deep/other.js", "inner/other.out"]
    tree({"a": "needle", name: "needle", **rules, **dict.fromkeys(others, "needle")})
    git("init", "inner")
    top = project / "inner" if name.startswith("inner") else project
    git("--literal-pathspecs", "add", "--force", str(project / name), cwd=top)
    assert await box.text("Grep", pattern="needle") == f"a\n{name}"
    assert await box.text("Grep", pattern="n(?=eedle)") == f"a\n{name}"
    assert (await box.text("Glob", pattern="*", limit=2)).startswith(f"a\n{name}\n")


async def test_a_nested_repository_needs_no_ignore_file_of_its_own(box, tree, git, project, home):
    tree({"libs/one/logs/a.log": "needle", "libs/one/src/a.py": ""})
    tree({home / ".config/git/ignore": "*.log\n"})
    for command in (["init"], ["add", "--force", "."]):
        git(*command, cwd=project / "libs/one")
    assert await box.text("Grep", pattern="needle") == "libs/one/logs/a.log"


async def test_a_submodules_tracked_files_are_found_too(box, tree, git, project, home):
    tree({"../lib/a.log": "needle", home / ".config/git/ignore": "*.log\n"})
    for command in (["init"], ["add", "--force", "."], ["commit", "-m", "Add a log"]):
        git(*command, cwd=project.parent / "lib")
    git("-c", "protocol.file.allow=always", "submodule", "add", "../lib")
    assert await box.text("Grep", pattern="needle") == "lib/a.log"


async def test_tracking_a_file_lifts_only_gits_ignore_rules(box, tree, git, project):
    tree({".gitignore": "dist/\n", ".ignore": "*.min.js\n", "dist/.env": "A=needle"})
    tree(dict.fromkeys(["a", "a.min.js", "dist/b.min.js", "dist/gone", "dist/c.js"], "needle"))
    (project / "dist/link").symlink_to("../a")
    git("add", "--force", ".")
    (project / "dist/gone").unlink()
    tree({"dist/new.js": "needle"})
    found = await box.text("Grep", pattern="needle")
    assert found.startswith("a\ndist/c.js\n[1 file left out")
    assert await box.text("Grep", pattern="needle", type="js") == "dist/c.js"
    assert "dist/new.js" in await box.text("Grep", pattern="needle", path="dist")


async def test_ignore_files_apply_outside_a_repository_too(box, tree):
    tree(
        {
            ".gitignore": "a.py\n",
            ".ignore": "b.py\n",
            **dict.fromkeys(["a.py", "b.py", "c.py"], "needle"),
        }
    )
    assert await box.text("Grep", pattern="needle", glob="*.py") == "c.py"


@pytest.mark.parametrize(
    "pattern",
    ["app/[slug]/*.tsx", "**/[slug]/*.[jt]sx", r"app/\[slug\]/*", "[slug]", "app/[slug]/", "app"],
)
async def test_a_pattern_that_names_a_real_folder_matches_it(box, tree, pattern):
    tree({"app/[slug]/page.tsx": "needle", "other/page.tsx": "needle"})
    assert await box.text("Glob", pattern=pattern) == "app/[slug]/page.tsx"
    assert await box.text("Grep", pattern="needle", glob=pattern) == "app/[slug]/page.tsx"


async def test_an_empty_search_names_what_it_skipped(box, tree, project):
    tree(
        {
            ".gitignore": "dist\nstore\n",
            "dist/a.py": "needle",
            "store/b.py": "needle",
            "src/c.py": "",
        }
    )
    (project / "src/shared").symlink_to(project / "store")
    links = "[Not searched unless given as path (links): src/shared/]"
    ignored = "[Not searched unless given as path (ignored): dist/, store/]"
    for options in ({}, {"type": "py"}):
        found = await box.text("Grep", pattern="needle", **options)
        assert found == f"{NOTHING}\n{links}\n{ignored}"
    assert (await box.text("Glob", pattern="b.py")).endswith(links)
    assert await box.text("Grep", pattern="needle", path="src/shared") == "store/b.py"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"glob": "my docs/*.md"}, ["my docs/a.md"]),
        ({"glob": "my docs/*.md", "path": "my docs"}, ["my docs/a.md"]),
        ({"glob": r"my\ docs/*.md"}, ["my docs/a.md"]),
        ({"glob": "**/年度 报告.*"}, ["docs/年度 报告.txt"]),
        ({"glob": "*.txt, my docs/*.{md,rst}"}, ["docs/年度 报告.txt", "my docs/a.md"]),
        ({"glob": "!my docs/**"}, ["docs/b.md", "docs/年度 报告.txt"]),
        ({"glob": "b.md *.txt"}, ["docs/b.md", "docs/年度 报告.txt"]),
        ({"glob": "*.md *.txt"}, ["docs/b.md", "docs/年度 报告.txt", "my docs/a.md"]),
    ],
)
async def test_a_space_in_a_name_does_not_split_a_glob(box, tree, arguments, expected):
    tree(dict.fromkeys(["my docs/a.md", "docs/b.md", "docs/年度 报告.txt"], "needle"))
    assert (await box.text("Grep", pattern="needle", **arguments)).split("\n") == expected


async def test_glob_lists_a_link_to_a_file(box, tree, project):
    tree({"AGENTS.md": ""})
    (project / "CLAUDE.md").symlink_to("AGENTS.md")
    assert await box.text("Glob", pattern="*.md") == "AGENTS.md\nCLAUDE.md"


async def test_odd_file_names_are_searched(box, tree):
    names = ["-x", "a:1", "line\nbreak", os.fsdecode("目录/文件".encode("gbk"))]
    tree(dict.fromkeys(names, "needle"))
    assert await box.text("Grep", pattern="needle") == "\n".join(names)


async def test_an_unsuitable_rg_on_path_is_passed_over(box, tree, home):
    (home / "rg").write_text("#!/bin/sh\necho ripgrep 11.0.2\n")
    (home / "rg").chmod(0o755)
    box.workspace.env["PATH"] = str(home)
    tree({"a": "needle"})
    assert await box.text("Grep", pattern="needle") == "a"


async def test_a_long_line_is_cut_around_its_match(box, tree):
    tree({"min.js": "中" * 5000 + "needle" + "x" * 5000})
    text = await box.text("Grep", pattern="needle", output_mode="content")
    assert "中needlex" in text
    assert len(text) < 600


@pytest.mark.parametrize("multiline", [False, True])
async def test_guarded_files_are_left_out_without_betraying_their_content(box, tree, multiline):
    tree({"a": "KEY=1", ".env": "KEY=2", "private/b": "KEY=3"})
    box.policy = replace(box.policy, deny=("Read(private/**)",))
    note = "[2 files left out: a permission rule or the guard on secrets covers them.]"
    for pattern, found in {"KEY": "a:1:KEY=1", "KEY=2": NOTHING, "zz": NOTHING}.items():
        text = await box.text("Grep", pattern=pattern, output_mode="content", multiline=multiline)
        assert text == f"{found}\n{note}"
    assert await box.text("Glob", pattern="*") == f"a\n{note}"


async def test_links_and_pipes_are_not_followed(box, project, home):
    (home / "secret").write_bytes(GBK + b"needle\n")
    (project / "file").symlink_to(home / "secret")
    (project / "folder").symlink_to(home)
    os.mkfifo(project / "pipe")
    (project / "real").write_text("needle")
    for multiline in (False, True):
        assert await box.text("Grep", pattern="needle", multiline=multiline) == "real"
    assert (await box.text("Glob", pattern="*")).startswith("real\n[1 file left out")


async def test_a_search_that_stops_early_says_so(box, tree, monkeypatch):
    tree({"a": "x\n" * 50})
    monkeypatch.setattr(engine, "ROW_LIMIT", 10)
    assert "with offset 10" in await box.text("Grep", pattern="x", n=True, head_limit=0)
    monkeypatch.setattr(engine, "TIME_LIMIT", 0)
    monkeypatch.setattr(engine, "_BATCH", 1)
    assert "[Incomplete" in await box.text("Grep", pattern="x")


async def test_a_pattern_that_backtracks_for_ever_is_stopped(box, tree, monkeypatch):
    monkeypatch.setattr(decoded_search, "_BACKTRACKING_LIMIT", 0.05)
    tree({"a": "a" * 60 + "!"})
    assert "[Incomplete" in await box.text("Grep", pattern=r"^(a|a)*(?=b)", path="a")


async def test_bad_input_names_its_cause(box, sample):
    assert "missing )" in await box.error("Grep", pattern="f(")
    assert "Did you mean src?" in await box.error("Grep", pattern="a", path="srcs")
    assert "Cannot use the glob" in await box.error("Glob", pattern="{1..99999}")
    assert "not a text file" in await box.error("Grep", pattern="a", path="blob.bin")
    assert "not a directory" in await box.error("Glob", pattern="*", path="top.py")
    assert await box.text("Grep", pattern=r"thr[^\n]*|\\n") == "src/a.py"
