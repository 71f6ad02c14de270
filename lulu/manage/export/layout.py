"""Builds the files that each agent gets from a bundle, without any front matter that could run code."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import yaml

from lulu import limits
from lulu.errors import LuluError
from lulu.formats.bundle.bundle import Bundle, DeclaredCommand
from lulu.plugins import front_matter
from lulu.plugins.files import contents
from lulu.plugins.placeholders import OPTION, OPTION_PREFIX, PROJECT, SKILL_DIR, Placeholders, fill
from lulu.plugins.prompts import SHELL, SKILL_FILE, Prompt
from lulu.sandboxing.spec import SandboxSpec
from lulu.storage import documents
from lulu_sandbox.paths import realpath

SKILLS = {"claude": ".claude/skills", **dict.fromkeys(["codex", "opencode", "acp"], ".agents/skills")}
# Claude Code also obeys hooks, mcpServers, permissionMode and allowed-tools in front matter, which would get
# around "hooks never run". So only what is known to be harmless is passed on.
HARMLESS = {
    *("name", "description", "when_to_use", "argument-hint", "version", "license", "compatibility", "metadata"),
    *("model", "effort", "color", "maxTurns", "tools", "disallowedTools", "skills", "context", "agent"),
    *("disable-model-invocation", "user-invocable", "arguments", "disallowed-tools"),
    *("paths", "background", "isolation"),
}
# Parsers disagree on these. Some end the front matter at any `---`, and only YAML 1.1 ends a line at the others.
AMBIGUOUS = re.compile("---|[\x85\u2028\u2029]")
FLAGS = {"disable-model-invocation": False, "user-invocable": True}  # Boolean keys and their defaults.
CODEX_SETTINGS = "agents/openai.yaml"
# With these, a copied skill would be a plugin or a project of its own, or would show up in git.
NOT_COPIED = (".claude-plugin", ".claude", ".mcp.json", "hooks.json", ".git", ".gitignore")


class File(NamedTuple):
    content: bytes
    mode: int = 0o644


@dataclass(frozen=True)
class Unit:
    """A skill's folder or a single file: it is written whole, or not at all."""

    plugin: str
    path: str
    files: dict[str, File]  # By their paths in the worktree.


def units(
    bundle: Bundle, placeholders: Placeholders, spec: SandboxSpec, agent: str, folder: Path, notices: list[str]
) -> Iterator[Unit]:
    """The bundle's folders and options are filled in here, since the other agent does not see a plugin."""
    values = placeholders.for_text
    if agent == "claude":  # Claude Code fills in the project's folder by itself.
        del values[PROJECT]
    if bundle.prompts and placeholders.program_folders:
        notices.append(f"For the programs of {bundle.name}, add this to PATH: {placeholders.program_folders[0]}")
    for prompt in bundle.prompts if agent == "claude" else [each for each in bundle.prompts if each.kind == "skill"]:
        try:
            if problem := placeholders.problem(OPTION.findall(prompt.source())):
                raise LuluError(problem)
            _check_commands(prompt.source(), values)
            if prompt.kind == "skill":
                path = f"{SKILLS[agent]}/{prompt.name}"
                own_folder = {} if agent == "claude" else {SKILL_DIR: str(folder / path)}
                yield _skill(prompt, bundle.name, spec, path, agent, {**values, **own_folder})
            else:
                yield _single_file(prompt, bundle.name, values)
        except LuluError as error:
            notices.append(f"{prompt.full_name} is left out: {error}")


def _check_commands(text: str, values: Mapping[str, str]) -> None:
    """Refuse an option value that a shell would read as code, since the other agent runs commands as written."""
    for key in (key for command in SHELL.finditer(text) for key in OPTION.findall(command[0])):
        value = values.get(OPTION_PREFIX + key)
        if value and shlex.quote(value) != value:
            raise LuluError(f"its option {key} would be written into a shell command, and is not one plain word.")


def _single_file(prompt: Prompt, plugin: str, values: Mapping[str, str]) -> Unit:
    if prompt.kind == "agent":
        name = f"{plugin}-{prompt.name.replace(':', '-')}"
        path, needed = f".claude/agents/{name}.md", {"name": name, "description": name}
    else:
        path = f".claude/commands/{plugin}/{prompt.name.replace(':', '/')}.md"
        from_manifest = ("description", "argument-hint") if isinstance(prompt, DeclaredCommand) else ()
        needed = {key: prompt.text(key) for key in from_manifest if prompt.text(key)}
    return Unit(plugin, path, {path: File(_cleaned(prompt, needed, values))})


def _skill(skill: Prompt, plugin: str, spec: SandboxSpec, path: str, agent: str, values: Mapping[str, str]) -> Unit:
    files = {}
    names = contents.check(skill.path.parent, passed_over=NOT_COPIED).files
    # The copy of a project's plugin does not show which of its files a link such as `.env` leads to.
    private = contents.credentials_among(names, spec.as_original(realpath(skill.path.parent)))
    for name in (Path(each) for each in names if each not in private):
        source = skill.path.parent / name
        is_skill = name.name.lower() == SKILL_FILE.lower()
        content = _cleaned(replace(skill, path=source), {}, values) if is_skill else source.read_bytes()
        files[f"{path}/{name.with_name(SKILL_FILE) if source == skill.path else name}"] = File(
            content, 0o755 if source.stat().st_mode & 0o111 else 0o644
        )
    # All agents but Claude Code share one skills folder, so Codex may read a skill that was exported for another.
    if agent != "claude" and skill.flag("disable-model-invocation", False):
        own = skill.path.parent / CODEX_SETTINGS if f"{path}/{CODEX_SETTINGS}" in files else None
        files[f"{path}/{CODEX_SETTINGS}"] = _only_when_asked(own)
    return Unit(plugin, path, files)


def _only_when_asked(file: Path | None) -> File:
    """The skill's Codex settings, with the equivalent of `disable-model-invocation` added."""
    try:
        settings = yaml.safe_load(documents.read_text(file, limits.DOCUMENT_BYTES)) if file else None
        settings = dict(settings or {})
        settings["policy"] = {**(settings.get("policy") or {}), "allow_implicit_invocation": False}
    except (yaml.YAMLError, RecursionError, TypeError, ValueError):
        raise LuluError(f"{file} is not a valid table of YAML. Mend it.") from None
    return File(yaml.safe_dump(settings, allow_unicode=True, sort_keys=False).encode())


def _cleaned(prompt: Prompt, needed: dict[str, str], values: Mapping[str, str]) -> bytes:
    """The file unchanged if its front matter is valid and harmless. Otherwise Lulu writes new front matter."""
    text = fill(prompt.source(), values)
    fields, body = front_matter.split(text)
    if licence := front_matter.preamble(text):  # Other agents look for the front matter only at the very top.
        body = f"{licence.strip()}\n{body}"
    elif needed.keys() <= fields.keys() <= HARMLESS and _is_harmless(text.removesuffix(body), body):
        return text.encode()
    kept = {key: value for key, value in {**needed, **fields}.items() if key in HARMLESS - {"metadata"}}
    kept |= {key: str(prompt.flag(key, default)).lower() for key, default in FLAGS.items() if key in kept}
    lines = [f"{key}: {_scalar(value)}" for key, value in (kept or {"description": prompt.name}).items()]
    return "\n".join(["---", *lines, "---", body]).encode(errors="replace")


def _is_harmless(head: str, body: str) -> bool:
    if not head:
        # Another agent's parser may find front matter where Lulu's found none.
        return not body.lstrip("\ufeff \t\r\n").startswith("---")
    inner = head.strip()[3:-3]
    fields = {} if AMBIGUOUS.search(inner) else front_matter.load_yaml(inner)
    return bool(fields) and fields.keys() <= HARMLESS


def _scalar(value: str | list[str]) -> str:
    """A YAML value on one line, with no `---`, at which some parsers end the front matter."""
    if isinstance(value, str) and (value in ("true", "false") or (value.isascii() and value.isdecimal())):
        return value
    return (
        yaml.safe_dump([value], default_style='"', default_flow_style=True, allow_unicode=True, width=1 << 30)
        .strip()[1:-1]
        .replace("---", r"--\x2d")
    )
