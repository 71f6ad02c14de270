"""Whether a request changes nothing, going by its method and by what is known of its host."""

import functools
import json
import re
from typing import Any, NamedTuple

from lulu import limits
from lulu.egress.judging.request import SAFE_METHODS, Request
from lulu.permissions import url_paths
from lulu.services import HostRules, fits

GIT_FETCH = "/git-upload-pack"
GIT_FETCH_TYPE = "application/x-git-upload-pack-request"
GRAPHQL_KEYS = {"query", "variables", "operationName", "extensions"}
HARMLESS_EXTENSIONS = {"clientLibrary"}  # Apollo's client names itself in every request.
UNCLEAR = "Lulu cannot tell which GraphQL operation it runs"
CHANGING_WORD = re.compile(r"\b(?:mutation|subscription)\b", re.ASCII)
# Servers disagree on where a string or a comment ends if it has a triple quote, an escape or an unusual line end.
DOUBTFUL_END = re.compile(r'"""|\\|\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029]')


class Reading(NamedTuple):
    reads: bool
    cause: str = ""  # Why it does not count as reading, where that is not plain from its method.


def reads(request: Request, rules: HostRules) -> Reading:
    is_plain = url_paths.is_plain(request.path, rules.encoded_slashes)
    if is_graphql(request, rules):
        is_known = request.method in SAFE_METHODS or (request.method == "POST" and fits(rules.graphql, request.path))
        return _graphql(request) if is_known and is_plain else Reading(False)
    if is_plain and (_is_listed(request, rules) or _fetches_from_git(request, rules)):
        return Reading(True)
    if request.method not in SAFE_METHODS:
        return Reading(False)
    # Where an encoded slash stays inside its segment, the project `acme%2Fhooks` is not the hooks of `acme`.
    if rules.writes and _may_fit(rules.writes, request.path.replace("%2F", "-") if is_plain else request.path):
        return Reading(False, "on this service, it may change something or give out a credential")
    return Reading(True)


def is_graphql(request: Request, rules: HostRules) -> bool:
    """Whether the request may reach a GraphQL server. Such a server also takes operations by GET."""
    if _may_fit(rules.graphql, request.path):
        return True
    has_operation = any(name.lower() in ("query", "extensions") for name, _ in request.parameters)
    # Express and others give an endpoint all the paths beneath it too.
    if has_operation and _may_fit(tuple(f"{each}/**" for each in rules.graphql), request.path):
        return True
    may_run = has_operation or request.has_body
    return may_run and any(each[-1:] == ("graphql",) for each in url_paths.readings(request.path))


def push_after(request: Request, rules: HostRules) -> Request | None:
    """The request that git sends next, if this one asks to push."""
    repository, _, rest = request.target.rpartition("/info/refs?")
    is_push = rest == "service=git-receive-pack" and fits(rules.git, repository)
    return Request("POST", f"{repository}/git-receive-pack") if is_push else None


def _is_listed(request: Request, rules: HostRules) -> bool:
    """A wildcard in `reads` does not cover a path that `writes` spells out."""
    listed = _spelt_out(rules.reads) if _may_fit(_spelt_out(rules.writes), request.path) else rules.reads
    by_path_alone = request.method in (*SAFE_METHODS, "POST") and fits(listed, request.path)
    return by_path_alone or fits(listed, f"{request.method} {request.path}")


@functools.lru_cache(maxsize=64)
def _spelt_out(patterns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each for each in patterns if "*" not in each)


def _fetches_from_git(request: Request, rules: HostRules) -> bool:
    """With no query and a body of git's own type, the request has no fields that another endpoint could act on."""
    is_of_git = request.method == "POST" and request.header("content-type") == GIT_FETCH_TYPE
    repository = request.path.removesuffix(GIT_FETCH)
    return is_of_git and repository != request.path and not request.parameters and fits(rules.git, repository)


def _may_fit(patterns: tuple[str, ...], path: str) -> bool:
    # A slash that is left inside a segment must not end it.
    spellings = ("".join(f"/{part.replace('/', '%2F')}" for part in each) or "/" for each in url_paths.readings(path))
    return any(fits(_with_their_tops(patterns), spelling, ignoring_case=True) for spelling in spellings)


@functools.lru_cache(maxsize=64)
def _with_their_tops(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Paths are compared without their last slash, so `/keys/**` would otherwise miss `/keys/`."""
    return (*patterns, *(each.removesuffix("/**") for each in patterns if each.endswith("/**")))


def _graphql(request: Request) -> Reading:
    """A request reads if every operation in it is a query, whichever of them the server would choose."""
    try:
        for call in _graphql_calls(request):
            if call.keys() - GRAPHQL_KEYS or _is_extended(call) or not isinstance(call.get("query"), str):
                return Reading(False, UNCLEAR)  # The server may run a stored operation, whatever the text says.
            if not _has_only_queries(call["query"]):
                return Reading(False, "it has a GraphQL mutation or subscription")
            if CHANGING_WORD.search(call["query"]) and DOUBTFUL_END.search(call["query"]):
                return Reading(False, UNCLEAR)  # What is text to Lulu may be an operation to the server.
    except (ValueError, RecursionError):
        return Reading(False, UNCLEAR)
    return Reading(True)


def _is_extended(call: dict[str, Any]) -> bool:
    extensions = call.get("extensions") or {}
    if isinstance(extensions, str):  # In an address, they are JSON text.
        extensions = json.loads(extensions)
    return not (isinstance(extensions, dict) and extensions.keys() <= HARMLESS_EXTENSIONS)


def _graphql_calls(request: Request) -> list[dict[str, Any]]:
    """Each call of a batch, or the one call. Raises ValueError if servers could disagree about them."""
    if not request.has_body:
        return [_without_repeats(request.parameters)] if request.parameters else []
    if request.body is None or len(request.body) > limits.GRAPHQL_BYTES or request.is_encoded or request.parameters:
        raise ValueError
    if request.may_be_form:  # Its text could hold `&query=mutation`.
        raise ValueError
    text = request.body.decode()
    if request.media_type == "application/graphql":
        return [{"query": text}]
    if request.media_type != "application/json":
        raise ValueError
    given = json.loads(text, object_pairs_hook=_without_repeats)
    calls = given if isinstance(given, list) else [given]
    if not all(isinstance(call, dict) for call in calls):
        raise ValueError
    return calls


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError
    return fields


@functools.lru_cache(maxsize=64)
def _has_only_queries(document: str) -> bool:
    """Raises ValueError if it is not GraphQL. Programs send the same few documents, and parsing one takes a while."""
    from graphql import GraphQLError, language  # It is slow to import.

    try:
        definitions = language.parse(document, no_location=True, max_tokens=limits.GRAPHQL_TOKENS).definitions
    except GraphQLError:
        raise ValueError from None
    return all(
        isinstance(each, language.FragmentDefinitionNode)
        or (isinstance(each, language.OperationDefinitionNode) and each.operation == language.OperationType.QUERY)
        for each in definitions
    )
