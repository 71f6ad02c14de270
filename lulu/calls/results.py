"""From how a call ended to what its caller and the log are told: explained and redacted."""

from collections.abc import Iterator, Sequence
from typing import Any

from lulu import limits
from lulu.calls.audit import CallAudit
from lulu.calls.context import Result
from lulu.common.display import encodable
from lulu.permissions import descriptions
from lulu.plugins.tool import HostTool
from lulu.sandboxing.spec import Outcome
from lulu.secrets.redaction import Redactor


def result(
    tool: str, plugin: str | None, outcome: Outcome, missing: list[str], redactor: Redactor, seconds: float
) -> Result:
    audit, status = outcome.audit, outcome.status
    if status == "error" and (missing or audit.barred):
        status = "denied"
    hints = [*audit.barred, *audit.remarks, *([needs(plugin or "", missing)] if missing else [])]
    hint = redactor.place(encodable("\n".join(hints)))
    content = clean(outcome.content, redactor)
    if status != "ok":
        content, hint = "\n".join(filter(None, [content, hint])), ""
    return Result(tool, plugin, status, content, [redactor.place(tag) for tag in missing], hint, seconds)


def details(result: Result, audit: CallAudit, redactor: Redactor, output_kb: int) -> dict[str, Any]:
    """What the log keeps beside a result."""
    if not (result.missing or audit.hosts or audit.requests or audit.output):
        return {}
    output = audit.output and cap(redactor.text(audit.output.decode(errors="replace")), output_kb * limits.KIB)
    given = {
        "missing": result.missing,
        "hosts": [*map(redactor.place, audit.hosts)],
        "requests": redactor.value(audit.requests),
    }
    kept = {key: value for key, value in given.items() if value}
    return {**kept, "output": output} if output else kept


def about_unset(variables: list[str], outcome: Outcome, tool: HostTool) -> Iterator[str]:
    """To read a variable that has no value is normal, so one is mentioned only if a failure names it."""
    granted = {tag.name for tag in tool.policy.granted if tag.is_variable}
    for name in variables:
        if outcome.status == "error" and repr(name) in outcome.content:
            grant = "" if name in granted else f" && {descriptions.grant_command(tool.plugin, [f'env:{name}'])}"
            yield f"{name} has no value. The user can give it one with: lulu secrets set {name}{grant}"


def needs(plugin: str, missing: Sequence[object]) -> str:
    listed = ", ".join(map(str, missing))
    return f"{plugin} lacks {listed}. The user can allow it with: {descriptions.grant_command(plugin, missing)}"


def clean(text: str, redactor: Redactor) -> str:
    return redactor.text(encodable(text))


def cap(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[Cut: this is the first {limit:,} of {len(text):,} characters.]"
