"""Tags and policy, as pure functions. No connection is made here."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lulu import LuluError
from lulu.permissions.policy import Policy
from lulu.permissions.tags import is_tag, parse, reads_back


def policy(*granted, refused=()):
    return Policy(frozenset(map(parse, granted)), frozenset(map(parse, refused)))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" network:Example.COM. ", "network:example.com"),
        ("network:Faß.de", "network:xn--fa-hia.de"),
        ("network:bücher.de:8443", "network:xn--bcher-kva.de:8443"),
        ("network:::1", "network:[::1]"),
        ("network:[::ffff:10.0.0.1]:80", "network:10.0.0.1:80"),
        ("filesystem:read:./data/", "filesystem:read:data"),
        ("filesystem:write:~/", "filesystem:write:~"),
        ("filesystem:write:a/../~/", "filesystem:write:./~"),
        ("filesystem:write:./ /etc", "filesystem:write:./ /etc"),
        ("secret:T@*.x.com:8443", "secret:T@*.x.com:8443"),
    ],
)
def test_a_tag_has_one_spelling(typed, meant):
    assert str(parse(typed)) == meant


@given(st.sampled_from(["socket:", "http:read:a"]), st.lists(st.sampled_from([*"/.~ a*%", "..", "./", "%2e"])))
def test_the_text_of_a_tag_means_the_same_tag(kind, pieces):
    text = kind + "".join(pieces)
    assert not is_tag(text) or reads_back(parse(text))


@pytest.mark.parametrize(
    "text",
    [
        "network:",
        "network:*",
        "network:a.*.com",
        "network:127.1",
        "network:0x7f000001",
        "network:x.com:0",
        "network:x.com:70000",
        "env",
        "env:A=1",
        "secret:T",
        "secret:T@",
        "shell:git",
        "filesystem",
        "filesystem:read:",
        "filesystem:read:~bob",
        "filesystem:write:.git /",
        "filesystem:read:*.md",
    ],
)
def test_what_is_no_tag_is_refused(text):
    with pytest.raises(LuluError, match="is not a permission tag"):
        parse(text)


@pytest.mark.parametrize(
    ("granted", "host", "port", "lacking"),
    [
        ("network:example.com", "example.com", 8443, None),
        ("network:example.com", "api.example.com", 443, "network:api.example.com"),
        ("network:*.example.com", "a.b.example.com", 443, None),
        ("network:*.example.com", "example.com", 443, "network:example.com"),
        ("network:*.example.com", "badexample.com", 80, "network:badexample.com"),
        ("network:db.example.com:5432", "db.example.com", 22, "network:db.example.com:22"),
        ("network:localhost", "::1", 80, None),
        ("network:localhost", "127.0.0.2", 80, "network:127.0.0.2"),
        ("network:10.0.0.5", "10.0.0.5", 80, None),
        ("network", "8.8.8.8", 443, None),
        ("network", "localhost", 8000, "network:localhost:8000"),
        ("network", "169.254.169.254", 80, "network:169.254.169.254"),
        ("private-network", "10.0.0.5", 80, "network:10.0.0.5"),
        ("network private-network", "10.0.0.5", 80, None),
    ],
)
def test_hosts(granted, host, port, lacking):
    assert policy(*granted.split()).lacks_for_host(host, port) == (lacking and parse(lacking))


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "0.0.0.0",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.169.254",
        "100.64.0.1",
        "224.0.0.1",
        "255.255.255.255",
        "::",
        "::1",
        "fe80::1",
        "fd00:ec2::254",
        "fec0::1",
        "::ffff:127.0.0.1",
        "::127.0.0.1",
        "64:ff9b::a9fe:a9fe",
        "2002:7f00:1::",
    ],
)
def test_a_name_may_lead_to_a_private_address_only_with_the_tag(address):
    for granted in ("network", "network:example.com"):
        assert str(policy(granted).lacks_for_address("example.com", 443, address)) == "private-network"
        assert policy(granted, "private-network").lacks_for_address("example.com", 443, address) is None
        assert policy(granted).lacks_for_address("example.com", 443, "93.184.216.34") is None


def test_the_most_specific_answer_wins():
    held = policy("network", "network:ok.evil.com", refused=["network:*.evil.com"])
    assert [held.allows(parse(f"network:{host}")) for host in ("x.com", "a.evil.com", "ok.evil.com")] == [
        True,
        False,
        True,
    ]


PIECES = ["network", "filesystem", "read", "write", "env", "secret", *":@*./~[] ", "..", "a", "É", "1", "::1", "\0"]
TAGS = st.one_of(
    st.builds(
        "network:{}{}".format,
        st.sampled_from(["a.b", "*.b", "*.a.b", "c.a.b", "localhost", "127.0.0.1"]),
        st.sampled_from(["", ":1"]),
    ),
    st.builds(
        "filesystem:{}{}".format,
        st.sampled_from(["read", "write"]),
        st.sampled_from(["", ":/", ":/a", ":/a/b", ":/ab"]),
    ),
    st.sampled_from(["network", "env:A", "secret:A@a.b", "secret:A@*.b", "shell", "unconfined"]),
).map(parse)


@given(
    st.sampled_from(["", "network:", "filesystem:read:", "secret:A@"]),
    st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | st.text(),
)
def test_parsing_refuses_cleanly_or_round_trips(kind, text):
    try:
        tag = parse(kind + text)
    except LuluError:
        return
    assert parse(str(tag)) == tag


@pytest.mark.slow
@given(st.lists(TAGS, min_size=8, max_size=8))
def test_covering_is_reflexive_and_transitive(tags):
    assert all(tag.covers(tag) for tag in tags)
    assert all(a.covers(c) for a in tags for b in tags for c in tags if a.covers(b) and b.covers(c))


def test_a_refusal_that_only_overlaps_a_grant_still_holds():
    policy = Policy(frozenset([parse("network:*.a.test:443")]), frozenset([parse("network:bad.a.test")]))
    assert [policy.allows(parse(f"network:{host}.a.test:443")) for host in ("bad", "good")] == [False, True]
