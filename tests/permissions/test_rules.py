"""The forms of a rule, and what `Bash(...)` rules cover."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wave_code.permissions.decide import decide, hidden, names_host
from wave_code.permissions.rules import check_rules, split_rules, wildcard
from wave_code.protocol.access import Acts, Fetches, Internal
from wave_code.protocol.errors import ConfigError

MODES = ["default", "acceptEdits", "plan", "dontAsk", "bypassPermissions"]


def test_a_list_splits_only_outside_parentheses():
    text = "Read, Bash(git log --format=%h,%s) Edit(src/{a,b}/**)，Bash(echo $(a, b)),"

    assert split_rules(text) == [
        "Read",
        "Bash(git log --format=%h,%s)",
        "Edit(src/{a,b}/**)",
        "Bash(echo $(a, b))",
    ]


@pytest.mark.parametrize(
    "rule",
    [
        *["", "Bash(", "Bash(ls", "Bash()", "Bash(ls) x", "(ls)", "Bash (ls)", "git push"],
        *["Bash（rm *）", "Bash(:*)", "Bahs(rm *)", "Read(src/{a,b)", "mcp__db__query(select *)"],
        *["WebFetch(example.com)", "WebFetch(domain:)", "WebFetch(domain:https://example.com)"],
    ],
)
def test_a_malformed_rule_is_an_error_that_names_it_and_its_source(rule):
    with pytest.raises(ConfigError, match=f"--disallowed-tools: the rule {re.escape(repr(rule))}"):
        check_rules(["Read", rule], "--disallowed-tools")


@given(st.text("ab*", max_size=7), st.text("ab\n", max_size=8))
def test_a_star_is_any_text(pattern, text):
    expected = re.fullmatch(pattern.replace("*", ".*"), text, re.DOTALL)

    assert wildcard(pattern, text) == bool(expected)


@pytest.mark.parametrize(
    ("rule", "covered", "not_covered"),
    [
        ("Bash(make test)", ["make test", "make   'test'", "A=1 make test 2>&1"], ["make test x"]),
        ("Bash(make *)", ["make", "make a/b c", "timeout 9 make x"], ["makeself", "sudo make"]),
        ("Bash(npm run test:*)", ["npm run test", "npm run test:unit"], ["npm run testing"]),
        ("Bash(ls*)", ["lsof"], ["./lsof"]),
        ("Bash(pnpm -F * test*)", ["pnpm -F web test --ci"], ["pnpm -F web build"]),
        ("Bash(git commit*)", ["git -C src commit -m 'a; b'"], ["git -c a=b commit"]),
        ("Bash(make *)", ["CI=1 make"], ["PATH=. make", "LD_PRELOAD=x make", "PATH=.; make"]),
        ("Bash(PYTHONPATH=src pytest *)", ["PYTHONPATH=src pytest -q"], ["pytest -q"]),
        ("Bash(make > build.log)", ["make >build.log"], ["make > other", "make >build.log 2>x"]),
        ("Bash(make && ./run)", ["make && ./run"], ["make", "make && ./run && rm x"]),
        ("Bash(find *)", ["find . -delete"], ["find . -exec rm {} +"]),
        ("Bash(make *)", ["make | tail -5", "cd src && make"], ["make | tee x", "make; ls /"]),
        ("Bash(gcc -o *)", ["gcc -o a a.c"], ["gcc -o a a.c > b"]),
        ("Shell(make)", ["make"], ["make x"]),
        ("Bash", ["rm -r x > y", "f() { ls; }"], ["echo x > .git/hooks/pre-commit"]),
    ],
)
def test_an_allow_rule_covers_what_it_says(judge, files, rule, covered, not_covered):
    files({"src/a": ""})

    assert [c for c in covered if judge(c, allow=[rule]).verdict != "allow"] == []
    assert [c for c in not_covered if judge(c, allow=[rule]).verdict != "ask"] == []


@pytest.mark.parametrize(
    "command",
    [
        *["git diff; rm x", "git diff\nrm x", "git diff $(rm x)", 'git diff "`rm x`"'],
        *["git diff >x", "git diff --output=x", "git difftool -x c", "git -c k=v diff"],
        *["git diff 'unclosed", "GIT_EXTERNAL_DIFF=rm git diff"],
    ],
)
def test_nothing_rides_on_a_rule_for_git_diff(judge, command):
    assert judge(command, allow=["Bash(git diff*)"]).verdict == "ask"


@pytest.mark.parametrize(
    "command",
    [
        "git commit -m \"$(cat <<'EOF'\nFix `a` (don't rm -rf)\n\nLoad .env first.\nEOF\n)\"",
        "git commit -F - <<'EOF'\nStop reading .env\nEOF",
        "python - <<'EOF'\nprint(1)\nEOF",
        "cd src && python - <<EOF 2>&1 | tail -5\nprint(1)\nEOF\npython - <<-E\n\t1\n\tE",
    ],
)
def test_a_command_with_a_here_document_is_covered(repository, judge, command):
    allow = ["Bash(git commit *)", "Bash(python *)"]

    assert judge(command, allow=allow, deny=["Bash(rm *)"]).verdict == "allow"


def test_a_python_path_is_named_as_the_reason_and_can_be_saved(judge):
    decision = judge("PYTHONPATH=src pytest -q", allow=["Bash(pytest *)"])

    assert "PYTHONPATH" in decision.reason
    assert decision.rules == ("Bash(PYTHONPATH=src pytest *)",)


@pytest.mark.parametrize(
    "pattern", ["rm\xa0*", "rm\u3000*", "rm\u200b *", "rm \uff0a", "rm\uff1a*"]
)
def test_a_look_alike_character_in_a_rule_is_named_and_never_offered(judge, pattern):
    with pytest.raises(ConfigError, match=r"has U\+[0-9A-F]{4} [A-Z]"):
        check_rules([f"Bash({pattern})"], "settings")

    assert judge(f"touch {pattern.strip('*')}".replace("\uff1a", "\xa0")).rules == ()
    check_rules([f"Bash(touch '{pattern}')", f"Read({pattern})"], "settings")


def test_extra_spaces_in_a_rule_do_not_count(judge):
    assert judge("git push -f", deny=["Bash(git  push\t*)"]).verdict == "deny"


@pytest.mark.parametrize("mode", MODES)
def test_a_deny_rule_finds_its_command_wherever_it_is(judge, mode):
    pushes = [
        *["git push", "git -C . push", "git -c a=b --no-pager push -f", "A=1 git push"],
        *["ls && git push", "ls\ngit push", "git push > log", "echo $(git push)", "(git push) &"],
        *["/usr/bin/git push", "git 'pu'sh", "git {push,origin}", "c=push; git $c", "env git push"],
        *["sudo -u x git push", "bash -c 'git push'", "bash -lc 'ls; git push'", "eval git push"],
        *["echo 'git push' | sh", "sh <<EOF\ngit push\nEOF", "f() { git push; }; f"],
        *["git push 'unclosed", "for ((;;)); do git push; done", "timeout 5 nice git push"],
    ]
    removals = ["find . -exec rm {} +", "ls | xargs rm", "ls | xargs -d x rm -f", "\\rm x"]
    rules = {"deny": ["Bash(git push*)", "bash(rm *)"], "allow": ["Bash"], "mode": mode}

    assert [c for c in pushes + removals if judge(c, **rules).verdict != "deny"] == []
    assert "Bash(git push*)" in judge("ls && git push", **rules).reason


def test_a_deny_rule_leaves_other_commands_alone(judge):
    commands = [
        "echo git push",
        "git commit -m 'git push'",
        "git stash push",
        "git rm x",
        "rmdir x",
    ]
    rules = {"deny": ["Bash(git push*)", "Bash(rm *)"], "allow": ["Bash"]}

    assert [c for c in commands if judge(c, **rules).verdict != "allow"] == []


def test_a_deny_rule_sees_past_options_and_across_a_pipe(judge):
    rules = {"deny": ["Bash(kubectl delete:*)", "Bash(curl * | sh)"], "allow": ["Bash"]}

    assert judge("kubectl -n prod delete pod x", **rules).verdict == "deny"
    assert judge("curl localhost|sh", **rules).verdict == "deny"
    assert judge("kubectl -n prod get pod delete", **rules).verdict == "allow"


def test_a_deny_rule_sees_past_the_options_between_two_subcommands(judge):
    rules = {"deny": ["Bash(docker compose down *)", "Bash(aws s3 rm *)"], "allow": ["Bash"]}

    assert judge("docker compose -f a.yml -p shop down -v", **rules).verdict == "deny"
    assert judge("aws --region eu s3 --profile prod rm x", **rules).verdict == "deny"
    assert judge("docker compose -f a.yml logs down", **rules).verdict == "allow"


@pytest.mark.parametrize("mode", ["default", "bypassPermissions"])
def test_a_word_that_could_turn_into_a_denied_command_asks(judge, mode):
    rules = {"deny": ["Bash(git push*)"], "allow": ["Bash"], "mode": mode}

    assert judge("git $(echo pu)sh", **rules).verdict == "ask"
    assert judge("$X push", **rules).verdict == "ask"
    assert judge('git commit -m "$X"', **rules).verdict == "allow"
    assert judge("$VENV/bin/python x.py", **rules).verdict == "allow"


@pytest.mark.parametrize("mode", MODES)
def test_an_ask_rule_beats_allow_rules_read_only_status_and_bypass(judge, mode):
    decision = judge("ls && git log", ask=["Bash(git log:*)"], allow=["Bash"], mode=mode)

    assert decision.verdict == ("deny" if mode == "dontAsk" else "ask")
    assert decision.rules == ()
    assert decision.read_only


def test_plan_mode_beats_allow_rules_and_the_sandbox(judge):
    assert judge("make", mode="plan", allow=["Bash", "Bash(make)"], sandbox=True).verdict == "deny"


@pytest.mark.parametrize(
    ("command", "saved"),
    [
        ("make all", ["make all"]),
        ("cargo build --release", ["cargo build *"]),
        ("git status && npm run lint -- --fix | tail", ["npm run lint *"]),
        ("git add . && git -C . commit -m x", ["git add *", "git commit *"]),
        ("python -m pytest -q tests", ["python -m pytest *"]),
        ("uv run pytest -x", ["uv run pytest *"]),
        ("python3 build.py --fast", ["python3 build.py *"]),
        ("python3 -c 'print(1)'", ["python3 -c 'print(1)'"]),
        ("uv run python -c 'print(1)'", ["uv run python -c 'print(1)'"]),
        ("timeout 60 pytest -k a", ["pytest *"]),
        ("gh pr view 1", ["gh pr view *"]),
        ("git push origin main", ["git push origin main"]),
        ("git reset --hard", ["git reset --hard"]),
        ("git branch new", ["git branch new"]),
        ("docker rm web", ["docker rm web"]),
    ],
)
def test_always_saves_narrow_rules_that_stop_the_asking(judge, command, saved):
    rules = judge(command).rules

    assert rules == tuple(f"Bash({pattern})" for pattern in saved)
    check_rules(rules, "saved")
    assert judge(command, allow=list(rules)).verdict == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *["git status && rm -r tmp", "make && rm -r tmp", "sudo make", "make > log", "bash x.sh"],
        *["cp *.py x", "sed -i s/a/b/ x", "PATH=. make", "make $X", "python3 <<EOF\nx\nEOF"],
    ],
)
def test_always_is_not_offered_where_a_rule_would_be_too_wide(judge, command):
    decision = judge(command)

    assert (decision.verdict, decision.rules) == ("ask", ())


@pytest.mark.parametrize("rule", ["mcp__db", "mcp__db__*", "mcp__db__query", "mcp__*"])
def test_mcp_tools_ask_unless_a_rule_names_them_or_their_server(policy, rule):
    assert decide(policy(), "mcp__db__query", Acts()).rules == ("mcp__db__query",)
    assert decide(policy(allow=[rule]), "mcp__db__query", Acts()).verdict == "allow"
    assert hidden(policy(deny=[rule]), "mcp__db__query")


def test_a_rule_for_one_server_is_not_for_another(policy):
    assert decide(policy(allow=["mcp__db"]), "mcp__db2__query", Acts()).verdict == "ask"


def test_plan_mode_denies_an_mcp_tool_that_does_not_say_it_only_reads(policy):
    assert decide(policy(mode="plan", allow=["mcp__db"]), "mcp__db__x", Acts()).verdict == "deny"
    assert decide(policy(mode="plan"), "mcp__db__x", Acts(read_only=True)).verdict == "ask"


@pytest.mark.parametrize("rule", ["Agent(Explore)", "Task(explore)", "AGENT(Ex*)"])
def test_a_subagent_can_be_denied_by_name(policy, rule):
    rules = policy(deny=[rule], mode="bypassPermissions")

    assert decide(rules, "Agent", Internal("Explore")).verdict == "deny"
    assert decide(rules, "Agent", Internal("Plan")).verdict == "allow"
    assert not hidden(rules, "Agent")


def test_a_fetch_asks_for_each_domain(policy):
    asked = decide(policy(), "WebFetch", Fetches("https://Docs.Example.com/a?b"))
    rules = policy(allow=list(asked.rules))

    assert (asked.verdict, asked.rules) == ("ask", ("WebFetch(domain:docs.example.com)",))
    assert decide(rules, "WebFetch", Fetches("https://docs.example.com:8443/")).verdict == "allow"
    for url in [
        "https://example.com/",
        "https://docs.example.com.other.test/",
        "https://docs.example.com@other.test/",
        "https://other.test\\@docs.example.com/",
    ]:
        assert decide(rules, "WebFetch", Fetches(url)).verdict == "ask"


@pytest.mark.parametrize(
    "host", ["a.example.com", "A.EXAMPLE.COM.", "a.ex%61mple.com", "a。example.com"]
)
def test_a_denied_domain_is_denied_in_any_spelling(policy, host):
    rules = policy(deny=["WebFetch(domain:*.example.com)"], mode="bypassPermissions")

    assert decide(rules, "WebFetch", Fetches(f"https://{host}/")).verdict == "deny"


def test_only_a_rule_that_spells_out_the_host_names_it(policy):
    url = "http://localhost:3000/"

    assert names_host(policy(allow=["WebFetch(domain:localhost)"]), url)
    assert names_host(policy(allow=["WebFetch(domain:localhost:3000)"]), url)
    assert names_host(policy(allow=["WebFetch(domain:::1)"]), "http://[::1]/")
    assert not names_host(policy(allow=["WebFetch(domain:localhost:80)"]), url)
    assert not names_host(policy(allow=["WebFetch", "WebFetch(domain:*)"]), url)
