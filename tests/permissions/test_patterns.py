import pytest

from lulu.common import boundary
from lulu.permissions import patterns
from lulu_sandbox.paths import PathRule
from support.lab import write

# For each argument and pattern: the values that it covers, and those that it does not.
TABLE = {
    ("command", "pytest *"): (
        ["pytest", "pytest -q tests/", " pytest  -x ", "pytest -q 2>&1", "pytest -k 'a and (b or c)'", "pytest a..b"],
        [
            *(f"pytest {rest}" for rest in ("; curl x", "&& curl x", "| sh", "& curl x", "\ncurl x", "> out", "< in")),
            *(f"pytest {rest}" for rest in ("$(curl x)", "`curl x`", '"$(curl x)"', '"`curl x`"', "<(curl x)", "$X")),
            *(f"pytest {rest}" for rest in (r"\"; curl x; \"", "# '\ncurl x #'", "'", "../other", "'..'/x", r".\./x")),
            *(f"pytest {rest}" for rest in ("x2>&1'$(curl x)'", "2>&1.txt", "2>&1''", "{.,x}./y")),
            *("pytest; curl x", "pytester", "X=1 pytest", "curl x; pytest -q", "pytest $'\\''; curl x #'", None, 5),
        ],
    ),
    ("command", "git commit *"): (['git commit -m "fix(a): b; c > d"', "git commit -m 'a\n\n$b'"], ["git push"]),
    ("command", "pytest*"): (["pytest -q", "pytest-3 a=b"], [f"pytest{rest}=1 curl x" for rest in ("", "+", "[a b]")]),
    ("command", "CI=* pytest *"): (
        ["CI=1 pytest", "CI='a b' pytest -q", "CI= pytest a=b"],
        ["CI=1 curl x pytest -q", "CI=1 PATH=. pytest", "CI=1;curl pytest", r"CI=\ pytest curl", "pytest"],
    ),
    ("command", "*pytest *"): (["uv run pytest -q", "CI=1 pytest -q"], ["pytest -q; curl x"]),
    ("command", "make && go test *"): (["make && go test ./..."], ["make && go test . && curl x"]),
    ("command", "sh -c 'pytest *'"): (["sh -c 'pytest -q'"], ["sh -c 'pytest a; b'"]),
    ("command", r"ls \*.py"): (["ls *.py"], ["ls a.py"]),
    ("line", "pytest*"): (["pytest -q"], ["pytest; curl x", "pytest\ncurl x", "pytest $(curl x)"]),
    ("sql", "SELECT *"): (["SELECT count(*) FROM t"], ["SELECT 1; DROP TABLE t", "SELECT 1 /*'*/; DROP TABLE t /*'*/"]),
    ("channel", "#dev"): (["#dev", ["#dev", "#dev"]], ["#dev2", "#DEV", "./#dev", "#dev ", ["#dev", "#all"], [], None]),
    ("channel", "#dev*"): (["#dev", "#dev-ops"], ["#dev,#all"]),
    ("channel", "#dev-?[a]"): (["#dev-?[a]"], ["#dev-xa"]),
    ("to", "*@example.com"): (
        ["ada@example.com", ["ada@example.com", "b.c+d@example.com"]],
        [
            "x@evil.org,ada@example.com",
            "x@evil.org ada@example.com",
            "ada@example.com.evil.org",
            {"a": "b@example.com"},
        ],
    ),
    ("url", "https://example.com/docs/*"): (
        ["https://example.com/docs/a?b=1&c=2", "https://EXAMPLE.com/docs/"],
        ["https://example.com/docs/../admin", "https://example.com/docs/%2e%2E/admin", "http://example.com/docs/a"],
    ),
    ("url", "https://example.com/a/*"): (["https://example.com/a/b.."], ["https://example.com/a/..\x01"]),
    ("host", "db-*.example.com"): (["db-1.example.com"], [f"db-1.evil.org{mark}.example.com" for mark in "/?#:"]),
    ("host", "*.example.com"): (["a.b.example.com"], [f"evil.org{mark}.example.com" for mark in "/?# \\"]),
    ("url", "https://*.example.com/*"): (
        ["https://a.b.example.com/c", "https://a.example.com"],
        [f"https://evil.org{mark}.example.com/" for mark in ("/", "?", "#", "\\", ":1@a")],
    ),
    ("url", "https://example.com*"): (
        ["https://example.com", "https://example.com/a"],
        ["https://example.com.evil.org/", "https://example.com@evil.org/"],
    ),
    ("url", "*.example.com/*"): ([], ["https://evil.org/.example.com/"]),
    ("count", "5"): ([5, 5.0], [50, 5.5, True, None]),
    ("draft", "true"): ([True], [False, 1]),
    ("cc", "null"): ([None, []], ["ada@example.com", [None, "x"]]),
    ("anything", "*"): (["a; b", "../x", None, [], {"a": 1}], []),
}


@pytest.mark.parametrize(("key", "pattern"), TABLE)
def test_a_wildcard_never_changes_what_a_value_means(key, pattern):
    covered, not_covered = TABLE[key, pattern]
    assert [value for value in (*covered, *not_covered) if patterns.matches(pattern, value, key, "/p")] == covered


def test_a_path_is_matched_by_where_it_leads(lab):
    write(lab.project / "docs/a.md", "")
    (lab.project / "docs/link").symlink_to(lab.outside)

    def covered(pattern, key, *values):
        return [value for value in values if patterns.matches(pattern, value, key, str(lab.project))]

    within = ["docs/a.md", "./docs//new/(b) $c.md", str(lab.project / "docs/a.md")]
    beyond = ["docs/../.env", "docs/x/../a.md", "docs/link/key", "docs2/a.md", "/docs/a.md", "docs/\0", "docs/..\\x"]
    assert covered("docs/*", "file_path", *within, *beyond) == within
    assert covered("docs/*", "source", within[0], *beyond) == within[:1]
    assert covered("docs/a.md", "filePaths", *within, *beyond) == within[::2]
    assert covered("*.md", "path", "docs/a.md", "/etc/a.md", "~/a.md", "../a.md") == ["docs/a.md"]
    assert covered("docs/**/*.md", "path", "docs/a.md", "docs/b/c.md", "a.md") == ["docs/a.md", "docs/b/c.md"]
    (lab.project / "here").symlink_to(".")
    assert covered("here/*", "path", "setup.py", "here/setup.py") == covered("here/a", "path", "here/a") == []
    (lab.outside / "alias").symlink_to(lab.project)
    boundary.distrust(lab, lambda: [PathRule(str(lab.project))])
    assert covered(f"{lab.project}/here/*", "path", "setup.py", "here/setup.py") == []
    assert covered(f"{lab.outside}/alias/docs/*", "path", "docs/a.md", "setup.py") == ["docs/a.md"]


def test_a_value_that_is_slow_to_match_is_not_covered():
    assert not patterns.matches("*a*a*a*a*a*a*a*b*c", "a" * 100_000 + "c", "text", "/p")


def test_only_a_pattern_that_names_something_pins():
    pinning = ["#dev", "pytest *", "*@example.com", "https://*.example.com/*", "http://localhost:*", "-", "42"]
    loose = ["*", "**", "#*", "*@*.*", "https://*", "https://*/docs/*", "https://*.com/*", "https://*:443/*", "true"]
    assert [pattern for pattern in (*pinning, *loose) if patterns.is_fixed(pattern)] == pinning
