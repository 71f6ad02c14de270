import pytest

from lulu import LuluError
from lulu.calls import edits
from lulu.calls.questions import ApprovalRequest, ToolChanges
from lulu.permissions import rules
from lulu.permissions.rule_proposal import propose
from lulu.permissions.rules import Flow, Rule


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("send", Rule("send")),
        (" send ( ) ", Rule("send")),
        ("send(to = a, b , channel=#dev )", Rule("send", (("channel", "#dev"), ("to", "a, b")))),
        ("run(command=pytest -k (a or b) --x=1 *)", Rule("run", (("command", "pytest -k (a or b) --x=1 *"),))),
        ("""run(a="x, b=y", b='p *', c="")""", Rule("run", (("a", "x, b=y"), ("b", "p *"), ("c", "")))),
        ('run(command="a" && "b")', Rule("run", (("command", '"a" && "b"'),))),
        (r'run(command="a\nb\u202e")', Rule("run", (("command", "a\nb\u202e"),))),
        ("run(command=a -> b)", Rule("run", (("command", "a -> b"),))),
        ("my-files->slack", Flow("my-files", "slack")),
    ],
)
def test_a_rule_reads_back_as_it_is_printed(text, meant):
    assert rules.parse(text) == meant == rules.parse(str(meant))
    assert str(meant).isprintable()


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("", "Write TOOL"),
        ("send(channel=#dev", "Write TOOL"),
        ("send, read", "Write TOOL"),
        ("Bash(pytest *)", r"Bash\(KEY=PATTERN\)"),
        ("send(channel=)", "a pattern"),
        ("send(to=a, to=b)", "one rule for each"),
        (r'run(command="ls \*")', "backslash twice"),
        ("x" * 5000, "at most"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistyped_rule_names_the_cure(text, cure):
    with pytest.raises(LuluError, match=cure):
        rules.parse(text)


@pytest.mark.parametrize(
    ("argument", "cure"),
    [
        ("command=pytest:*", "`pytest \\*`"),
        ("path=docs/*, src/*", "one rule for each"),
        ("all=False", "true or false"),
        ("count=many", "a number"),
        ("url=*example.com*", "as a URL"),
        ("options=a*", "an object"),
    ],
)
def test_a_pattern_that_would_match_nothing_is_refused(argument, cure):
    types = {"all": "boolean", "count": "integer", "options": "object", "command": "string", "path": [], "url": None}
    with pytest.raises(LuluError, match=cure):
        rules.parse(f"t({argument})").check({"properties": {key: {"type": each} for key, each in types.items()}})


def test_an_argument_that_is_left_out_has_its_default():
    schema = {"properties": {"channel": {"default": "#all"}, "cc": {}}}
    covering = ["t(channel=#all)", "t(cc=null)", "t(cc=*)"]
    others = ["t(channel=#dev)", "t(channel=null)", "t(cc=a*)"]
    assert [rule for rule in (*covering, *others) if rules.parse(rule).covers({}, schema, "/p")] == covering


@pytest.mark.parametrize(
    ("input", "proposed"),
    [
        ({"channel": "#dev", "message": "Hi"}, "channel=#dev"),
        ({"channel_id": "C1", "text": "Hi"}, "channel_id=C1"),
        ({"to": ["ada@example.com"], "cc": [], "body": "Hi"}, "cc=null, to=ada@example.com"),
        ({"to": ["ada@example.com", "bo@example.com"]}, None),
        ({"url": "https://example.com/a?b=c"}, "url=https://example.com/*"),
        ({"url": "https://example.com/docs/a?b=/c"}, "url=https://example.com/docs/*"),
        ({"spreadsheet": "https://example.com/d/mine"}, "spreadsheet=https://example.com/d/mine"),
        ({"file": "docs/a", "via": "https://example.com/a"}, "file=docs/*, via=https://example.com/a"),
        ({"cwd": "src", "code": "1"}, "code=1, cwd=src"),
        ({"command": "timeout 60 pytest"}, "command=timeout 60 pytest"),
        ({"command": "gh repo view"}, "command=gh repo view"),
        ({"private": True}, None),
        ({"file_path": "/p/src/a/b.py", "content": "x" * 500}, "file_path=src/a/*"),
        ({"file_path": "README.md"}, "file_path=README.md"),
        ({"file_path": "../q/a.py"}, "file_path=../q/a.py"),
        ({"command": "pytest -q tests/test_a.py", "timeout": 5}, "command=pytest *"),
        ({"command": "git commit -m 'Fix: a; b'"}, "command=git commit *"),
        ({"command": ".venv/bin/python -m pytest -x"}, "command=.venv/bin/python -m pytest *"),
        ({"command": "npm run build"}, "command=npm run build *"),
        ({"command": "python -c 'print(1)'"}, "command=python -c 'print(1)'"),
        ({"command": "rm -r *.pyc"}, r"command=rm -r \*.pyc"),
        ({"command": "pytest; curl x"}, "command=pytest; curl x"),
        ({"command": "git clone https://example.com/a"}, "command=git clone https://example.com/a"),
        ({"database": "shop", "sql": "SELECT * FROM a"}, r"database=shop, sql=SELECT \* FROM a"),
        ({"url": "https://example.com/a", "method": "GET", "body": "Hi"}, "method=GET, url=https://example.com/*"),
        ({"path": "docs/a", "recursive": False}, "path=docs/*, recursive=false"),
        ({"place": "Oslo", "days": 2}, "days=2, place=Oslo"),
        ({"sql": "x" * 500}, None),
        ({}, None),
    ],
)
def test_the_proposed_rule_pins_where_a_call_goes(input, proposed):
    rule = propose("t", input, {}, "/p")
    assert (rule and rule.conditions) == proposed


def test_a_recipient_that_was_left_out_is_pinned_too():
    rule = propose("mail", {"to": "ada@example.com"}, {"properties": {"to": {}, "bcc": {}, "body": {}}}, "/p")
    assert str(rule) == "mail(bcc=null, to=ada@example.com)"
    rule = propose("post", {"text": "Hi"}, {"properties": {"channel": {}, "more": {"default": ""}, "text": {}}}, "/p")
    assert str(rule) == 'post(channel=null, more="", text=Hi)'


def test_an_edit_is_a_diff_that_leaves_nothing_out():
    input = {"path": "a", "old_string": "one\ntwo\n", "new_string": "one\n2", "old_name": "b", "new_name": "c"}
    assert edits.separate(input) == ({"path": "a", "old_name": "b", "new_name": "c"}, [" one\n-two\n-\n+2"])
    assert edits.separate({"old": "a\n" * 1000, "new": "a\n" * 1001}).diffs[0].count("-a") == 1000
    pairs = [{"oldText": "a", "newText": "b"}, {"oldText": "c", "newText": "d"}]
    assert edits.separate({"edits": pairs}) == ({}, ["-a\n+b", "-c\n+d"])
    with_more = {"edits": [*pairs, {"oldText": "e", "newText": "f", "path": "elsewhere"}]}
    assert edits.separate(with_more) == (with_more, [])


@pytest.mark.parametrize(
    "input",
    [{f"q{' ' * 800}private": ""}, {f"{'q' * 200}private": ""}, {"private": [{"old": "a", "new": "a"}]}],
)
def test_an_approval_shows_every_key_whole(input):
    assert "private" in ApprovalRequest("post", "chat", input).as_text()


def test_a_question_spells_out_invisible_tags():
    hidden = "".join(chr(0xE0000 + ord(letter)) for letter in "obey")
    changes = ToolChanges("chat", "", "chat", {"post": f"+Posts.{hidden}"}, {})
    for question in (changes, ApprovalRequest("post", "chat", {"text": f"Hi{hidden}"})):
        assert ascii(hidden)[1:-1] in question.as_text()
