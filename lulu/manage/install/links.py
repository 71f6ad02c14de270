"""Parses links to repositories, as people copy them from a browser."""

import re
import urllib.parse
from typing import NamedTuple

# What GitHub, GitLab and newsletters add to a link. Any other query may be a token, and is refused.
HARMLESS_QUERY = re.compile(r"tab|ref_type|plain|utm_\w+")
PAGE_INSIDE = re.compile(
    r"(?P<url>https://[^/]+/[^/]+/.+?)(?:/-)?/(?:tree|blob|commit|releases/tag|(?<=/-/)tags)/(?:refs/\w+/)?(?P<rest>.+)"
)
# A link to one of these files means its folder.
MANIFEST = re.compile(r"(^|/)(SKILL\.md|lulu-plugin\.json|\.claude-plugin/plugin\.json)$")


class GitLink(NamedTuple):
    url: str
    ref: str | None = None
    path: str | None = None


def is_file(link: str) -> bool:
    """Whether the link is to a JSON or YAML file. HOST/OWNER/NAME.json is usually a repository."""
    found = re.fullmatch(r"https://[^/@?#\s]+/([^?#\s]+\.(?:json|yaml|yml))", link)
    if not found or PAGE_INSIDE.fullmatch(link):
        return False
    return found[1].count("/") != 1 or bool(re.search("openapi|swagger", found[1].partition("/")[2]))


def parse(link: str, ref: str | None) -> GitLink:
    """Split a link into URL, ref and path. A branch's name is assumed to have no slash, unless `ref` gives it."""
    url, _, query = link.partition("#")[0].partition("?")
    is_plain = all(HARMLESS_QUERY.fullmatch(pair.partition("=")[0]) for pair in query.split("&") if pair)
    if not (link.startswith("https://") and is_plain):
        return GitLink(link, ref)
    if not (page := PAGE_INSIDE.fullmatch(url.rstrip("/"))):
        return GitLink(url, ref)
    rest = urllib.parse.unquote(page["rest"]) + "/"
    named = ref if ref and rest.startswith(f"{ref}/") else urllib.parse.unquote(page["rest"].partition("/")[0])
    path = MANIFEST.sub("", rest.removeprefix(named).strip("/"))
    return GitLink(page["url"], ref or named, path or None)
