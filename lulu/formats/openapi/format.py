"""Recognises a description by its name, and starts the worker that reads it."""

import asyncio
import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from lulu import limits
from lulu.errors import LuluError
from lulu.formats import Launch, Outcome, Part, PluginSession, Program, Source, Status
from lulu.plugins.options import Option
from lulu.plugins.placeholders import Placeholders
from lulu.plugins.source import OPENAPI_FILE, name_from
from lulu.sandboxing.worker import Worker
from lulu_sandbox.api import hookimpl

KIND = "openapi"
CODE = Path(__file__).resolve().with_name("worker")
OPTIONS = (
    Option("server", title="Server", description="The service's address, in place of those in the file."),
    Option("operations", title="Operations", description="Their ids or tags, in which * is any text.", multiple=True),
    Option("auth", title="Kind of key", description="bearer, basic, none or header:NAME, in place of the file's."),
    Option("token", title="Key", description="The service's key. For basic, write USER:PASSWORD.", sensitive=True),
)


@hookimpl
def lulu_read_plugin(path: Path) -> Source | None:
    if not OPENAPI_FILE.fullmatch(path.name) or path.is_dir():
        return None
    return Source(name_from(path), KIND, parts=(Description(path),), options=OPTIONS)


@dataclass(frozen=True)
class Description(Part):
    entry: Path
    placeholders: Placeholders = field(default_factory=Placeholders)
    generated = True

    def configured(self, placeholders: Placeholders) -> "Description":
        return replace(self, placeholders=placeholders)

    async def start(self, launch: Launch) -> tuple[PluginSession, Outcome]:
        from lulu.formats.openapi import offering  # It brings the rules for requests, which few commands need.

        options = self.placeholders.options
        if problem := self.placeholders.problem(options):
            raise LuluError(problem)
        config = {
            **{key: options[key].value for key in ("server", "operations", "auth")},
            "file": launch.spec.root,
            "is_json": self.entry.suffix == ".json",
            "plugin": launch.plugin,
            "secret": options["token"].secret,
            "most_operations": limits.OPERATIONS_PER_PLUGIN,
        }
        program = Program(preload=("python",), readable=(str(CODE),), environment={"LULU_OPENAPI": json.dumps(config)})
        worker = Worker(process := await launch.runtime.start(program, launch.spec))
        outcome = await worker.load(str(CODE / "tools.py"), None, process.project, root=str(CODE))
        try:
            if outcome.status != Status.OK:
                outcome.content = f"{self.entry}: {outcome.content}"
            elif not outcome.declared["tools"]:  # The worker's only notice then says why.
                raise LuluError(" ".join(outcome.declared["notices"]))
            else:
                await asyncio.to_thread(offering.complete, outcome.declared, launch)
        except BaseException:
            process.stop()
            raise
        return worker, outcome
