"""The rules for `http:` tags, without a socket."""

import json
import posixpath
import urllib.parse
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lulu
from lulu import services
from lulu.egress.judging import Judge
from lulu.egress.judging.request import Request
from lulu.permissions import tags
from lulu.permissions.policy import Policy

KNOWN = services.known(Path("/nowhere"))
QUERY, MUTATION = "query A { viewer { login } }", "mutation B { star }"
JSON, FORM = "application/json", "application/x-www-form-urlencoded"
GIT = "application/x-git-upload-pack-request"


def policy(text):
    """Tags with spaces between them. A refusal begins with a dash."""
    words = text.split()
    granted, refused = ({tags.parse(each.lstrip("-")) for each in words if (each[0] == "-") == no} for no in (0, 1))
    return Policy(frozenset(granted), frozenset(refused))


def verdict(grants, line, body=None, type=JSON, host="a.test", **headers):
    body = body if isinstance(body, str | None) else json.dumps(body)
    headers = {key.replace("_", "-"): value for key, value in headers.items()}
    headers |= {"content-type": type, "content-length": str(len(body))} if body else {}
    request = Request(*line.split(" ", 1), [*headers.items()], body and body.encode())
    return Judge(policy(grants), host, 443, services.rules_for(KNOWN, host, 443)).verdict(request)


@pytest.mark.parametrize(
    ("text", "same_as"),
    [
        ("http:read:A.test./", "http:read:a.test"),
        ("http:POST:*.a.test:8443/é/*/%41%2a/", "http:POST:*.a.test:8443/%C3%A9/*/A%2A"),
        ("http:write:[::1]:80/@scope%2fname", "http:write:[::1]:80/@scope%2Fname"),
    ],
)
def test_a_tag_has_one_spelling(text, same_as):
    assert str(tags.parse(text)) == same_as and tags.reads_back(tags.parse(text))


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("http:read:https://a.test/b?c", "no query: http:read:a.test/b"),
        ("http://a.test/b", "network:a.test"),
        *((f"http{each}", "http:METHOD:HOST") for each in ("", ":read", ":a.test", ":post:a.test", ":READ:a.test")),
        *((f"http:read:a.test/{each}", "http:METHOD:HOST") for each in ("b*", "**", "b/../c", "b//c", "%2e%2e")),
    ],
)
def test_a_faulty_tag_names_its_cure(text, cure):
    with pytest.raises(lulu.LuluError, match=cure):
        tags.parse(text)


@pytest.mark.parametrize(
    ("grants", "allowed", "refused"),
    [
        ("http:read:a.test/b", "GET /b, HEAD /b/c?d, OPTIONS /%62/", "GET /bc, GET /B, GET /, POST /b, TRACE /b"),
        ("http:write:a.test/*/b", "DELETE /x/b/c, GET /x/b", "GET /b, GET /x/y/b, GET /x%2Fy/b, GET //b, GET /;/b"),
        ("http:POST:a.test", "POST /b", "GET /b, post /b, PUT /b"),
        ("http:read:a.test/@s%2Fn", "GET /@s%2fn/1", "GET /@s/n"),
        ("network -http:DELETE:a.test/b", "POST /b, DELETE /c", "DELETE /b/c, POST /b?_method=DELETE"),
        ("http:write:a.test/b -http:DELETE:*.test", "PUT /b", "DELETE /b"),
        ("http:read:a.test -http:write:a.test/b -network:a.test", "GET /b", "PUT /c"),
        ("http:read:a.test/* -http:GET:a.test/b/c", "GET /b/d", "GET /b/c"),
        ("http:POST:a.test -http:write:a.test/*/b", "POST /b", "POST /x/b, POST /x%2Fy/b"),
        ("network:a.test -http:read:a.test/b http:read:a.test/b/c", "GET /b/c, PUT /bc", "GET /b, PUT /b/c"),
        ("network -http:GET:a.test/b", "POST /b, HEAD /c", "GET /b, HEAD /b"),
        ("http:read:a.test/b", "GET /b/c...d", "GET /b/.%09./c"),
        ("http:read:*.test -network:a.test", "", "GET /"),
    ],
)
def test_grants_and_their_exceptions(grants, allowed, refused):
    lines = [each for each in f"{allowed}, {refused}".split(", ") if each]
    assert ", ".join(line for line in lines if verdict(grants, line).allowed) == allowed


@pytest.mark.parametrize(
    ("grants", "host", "judged"),
    [
        ("network:a.test http:read:b.test", "a.test", False),
        ("network -http:write:b.test", "a.test", False),
        ("network -http:write:*.test/b", "a.test", True),
        ("network http:read:localhost", "localhost", True),
        ("network:127.0.0.1 -http:PUT:localhost", "127.0.0.1", True),
    ],
)
def test_only_a_connection_that_no_grant_gives_whole_is_judged(grants, host, judged):
    assert policy(grants).judges(host, 443) == judged and policy(grants).lacks_for_host(host, 443) is None


@pytest.mark.parametrize(
    ("host", "reading", "writing"),
    [
        ("slack.com", "POST /api/users.list", "GET /api/chat.postMessage, GET /api/users.list;x, PUT /api/users.list"),
        ("slack.com", "GET /api/auth.test?a=b", "GET /API/x, POST /api/chat.delete/users.list, POST /graphql"),
        ("api.notion.com", "POST /v1/search", "POST /v1/pages, POST /v1/search/x"),
        ("gitlab.com", "GET /api/v4/projects/a%2Fb", "GET /api/v4/projects/a%2Fb/Variables.json"),
        ("acme.atlassian.net", "POST /rest/api/3/search/jql", "POST /rest/api/3%2Fissue/search"),
        ("acme.atlassian.net", "GET /rest/api/3/issue/A-1", "GET /rest/api/3/webhook, GET /rest/api/2/webhook/failed"),
        ("gitlab.com", "GET /api/v4/projects/a%2Fservices%2Fb/issues", "GET /api/v4/projects/a%2Fb/services/slack"),
        ("gitlab.com", "GET /api/v4/projects/a%2Fhooks", "GET /api/v4/projects/1%252Fhooks"),
        ("gitlab.com", "GET /api/v4/user", "GET /api/v4/user/support_pin"),
        ("gitlab.com", "GET /api/v4/projects/1/pipeline_schedules", "GET /api/v4/projects/1/pipeline_schedules/2"),
        ("sentry.io", "GET /api/0/projects/a/b/", "GET /api/0/projects/a/b/keys/, GET /api/0/projects/a/b%2Fkeys/c/"),
        (
            "us.sentry.io",
            "GET /api/0/organizations/a/",
            "GET /api/0/api-tokens/, GET /api/0/organizations/a/integrations/",
        ),
        ("www.googleapis.com", "GET /drive/v3/files/1a", "GET /drive/v3/files/generateCseToken, GET /gmail/v1"),
        (
            "api.github.com",
            "GET /orgs/a/actions/runners",
            "GET /orgs/a/actions/runners/downloads, GET /app/hook/config",
        ),
    ],
)
def test_what_a_service_counts_as_reading(host, reading, writing):
    lines = f"{reading}, {writing}".split(", ")
    assert [line for line in lines if verdict(f"http:read:{host}", line, host=host).allowed] == [reading]


@pytest.mark.parametrize(
    ("line", "body", "type", "reads"),
    [
        ("POST /graphql", {"query": f"{QUERY} fragment F on T {{ mutation }} # mutation", "variables": {}}, JSON, True),
        ("POST /api/graphql", [{"query": "{ a }"}, {"query": QUERY}], f"{JSON}; charset=utf-8", True),
        ("POST /graphql", QUERY, "application/graphql", True),
        ("POST /graphql", QUERY, "application/graphql; x=urlencoded", False),
        ("POST /graphql", {"query": '{ subscriptions(x: """a""") }'}, JSON, True),
        ("POST /graphql", {"query": "{\r\n\tsubscription { id }\r\n}"}, JSON, True),
        ("POST /graphql", {"query": '#\r{ a(x: "b") } # mutation { b }'}, JSON, False),
        ("POST /graphql", {"query": r'{ a(x: ["\\", "]) } mutation { b } #"]) }'}, JSON, False),
        (f"GET /graphql?query={urllib.parse.quote(QUERY)}", None, None, True),
        ("POST /a/b.git/git-upload-pack", "0000", GIT, True),
        ("POST /graphql", {"query": f"{QUERY} {MUTATION}", "operationName": "A"}, JSON, False),
        ("POST /graphql", [{"query": QUERY}, {"query": MUTATION}], JSON, False),
        ("POST /graphql", {"query": "subscription { a }"}, JSON, False),
        ("POST /graphql", {"query": QUERY, "extensions": {"persistedQuery": {"sha256Hash": "0"}}}, JSON, False),
        ("POST /graphql", {"query": QUERY, "Query": MUTATION}, JSON, False),
        ("POST /graphql", f'{{"query": "{MUTATION}", "query": "{QUERY}"}}', JSON, False),
        ("POST /graphql", {"query": "{" * 5000}, JSON, False),
        ("POST /graphql", {"query": QUERY, "variables": {"a": "&query=mutation{b}&"}}, FORM, False),
        ("POST /graphql?query=mutation{a}", {"query": QUERY}, JSON, False),
        ("GET /x/GraphQL/?query=mutation{a}", None, None, False),
        ("GET /graphql?query={a};query=mutation{a}", None, None, False),
        ("GET /graphql/x?query=mutation{a}", None, None, False),
        ("GET /repos/graphql/issues?query=is:open", None, None, True),
        ('GET /graphql?query={a}&extensions={"\\u0070ersistedQuery":{}}', None, None, False),
        ("POST /graphql", {"query": QUERY, "extensions": {"clientLibrary": {"name": "a"}}}, JSON, True),
        ("POST /graphql", {"query": QUERY}, f"{JSON}, {FORM}", False),
        ("POST /issues", {"query": QUERY}, JSON, False),
        ("POST /a/b.git/git-receive-pack", "0000", GIT, False),
        ("POST /files/git-upload-pack?text=a", "0000", GIT, False),
    ],
)
def test_graphql_and_git_read_by_post(line, body, type, reads):
    assert verdict("http:read:a.test", line, body, type).allowed == reads


@pytest.mark.parametrize(
    ("body", "type", "headers"),
    [
        (None, None, {"x_http_method_override": "DELETE"}),
        (None, None, {"upgrade": "websocket"}),
        ("a=b&%5Fmethod=DELETE", FORM, {}),
        ("a=b;_method[]=DELETE", "", {}),
        ('--b\r\nContent-Disposition: form-data; name="_method"\r\n\r\nDELETE', "multipart/form-data; boundary=b", {}),
        ('{"a": 1,\n "\\u005fmethod" : "DELETE"}', JSON, {}),
        ('--b\r\nContent-Disposition: form-data; name="_m\\ethod"\r\n\r\nPUT', "multipart/form-data; boundary=b", {}),
        ("--b\r\nContent-ID: _method\r\n\r\nDELETE", "multipart/mixed; boundary=b", {}),
        ("_method=DELETE", f"text/plain; {FORM}", {}),
        ("{}", JSON, {"content_encoding": "gzip"}),
    ],
)
def test_what_could_change_the_method_needs_a_grant_of_every_method(body, type, headers):
    refused = verdict("http:POST:a.test", "POST /b", body, type, **headers)
    assert (refused.allowed, str(refused.tag)) == (False, "http:write:a.test/b") and refused.cause
    assert verdict("http:write:a.test/b", "POST /b", body, type, **headers).allowed


def test_ordinary_talk_of_methods_passes():
    body = {"text": 'def a_method(): return {"_method": f(a, _method=1)}', "payment_method": "post", "method": "PUT"}
    assert verdict("http:POST:a.test", "POST /b?method=users.list&payment_method=post", body).allowed


@pytest.mark.parametrize(
    ("grants", "path", "headers", "allowed", "needs_body"),
    [
        ("http:POST:a.test", "/b", {"content-type": "application/vnd.openxmlformats-officedocument"}, True, False),
        ("http:POST:a.test", "/graphql", {"content-type": "application/graphql"}, True, False),
        ("http:write:a.test", "/b", {"content-type": JSON}, True, False),
        ("http:POST:a.test", "/b", {"content-type": JSON}, False, True),
        ("http:read:a.test", "/graphql", {"content-type": JSON}, False, True),
        ("http:read:a.test", "/b", {"content-type": JSON}, False, False),
        ("http:POST:a.test", "/b", {"content-type": JSON, "content_encoding": "gzip"}, False, False),
    ],
)
def test_a_body_is_held_only_if_the_verdict_can_depend_on_it(grants, path, headers, allowed, needs_body):
    request = Request("POST", path, [("transfer-encoding", "chunked"), *headers.items()])
    given = Judge(policy(grants), "a.test", 443, services.USUAL).verdict(request)
    assert (given.allowed, given.needs_body) == (allowed, needs_body)


def as_servers_read(path):
    """Where the path leads on servers that decode or tidy it in any of the usual ways."""
    steps = [
        urllib.parse.unquote,
        lambda text: text.replace("\\", "/"),
        lambda text: "/".join(each.partition(";")[0] for each in text.split("/")),
        lambda text: posixpath.normpath("/" + text.lstrip("/")),
    ]
    found = {path}
    for _ in range(4):
        found |= {step(each) for each in found for step in steps}
    return found


pieces = ["/", "/", "/a", "/b", "a", "B", ".", "..", "%2e", "%2F", "%252F", "\\", ";x", "%61", "%3B"]
targets = st.lists(st.sampled_from(pieces), max_size=7).map(lambda each: "/" + "".join(each))


@given(st.sampled_from(["/a", "/a/b"]), targets)
def test_an_allowed_path_stays_in_its_grant_on_any_server(start, rest):
    if verdict("http:read:a.test/a/*", f"GET {start}{rest}").allowed:
        assert all(each.startswith("/a/") for each in as_servers_read(start + rest))


@given(targets, targets)
def test_an_allowed_path_reaches_its_exception_on_no_server(start, rest):
    for path in (start + rest, f"/a{rest}", f"{start}/b"):
        if verdict("network -http:read:a.test/a/b", f"GET {path}").allowed:
            assert not any(f"{each.lower()}/".startswith("/a/b/") for each in as_servers_read(path))


@given(st.sampled_from(["GET", "POST", "PROPFIND"]), targets | st.text("/a*%é@:~+", max_size=6).map("/{}".format))
def test_the_tag_that_a_refusal_names_allows_the_request(method, path):
    if tag := verdict("http:PUT:a.test", f"{method} {path}").tag:
        assert tags.reads_back(tag) and verdict(str(tag), f"{method} {path}").allowed
