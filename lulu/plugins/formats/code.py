"""What the Python and JavaScript formats share: starting a worker on an entry file."""

import os
from dataclasses import replace
from pathlib import Path

from lulu.plugins.source import Launch
from lulu.sandboxing.spec import Outcome, Program
from lulu.sandboxing.worker import Worker


async def start_worker(
    launch: Launch, program: Program, entry: Path, packages: str | None = None
) -> tuple[Worker, Outcome]:
    runtime, terms = launch.runtime, launch.terms
    real_entry = os.path.join(terms.root, entry.name) if os.path.isdir(terms.root) else terms.root
    program = replace(program, readable=(*program.readable, *filter(None, [packages])))
    worker = Worker(await runtime.start(program, terms))
    outcome = await worker.load(real_entry, packages, runtime.project, terms.root)
    if outcome.status == "crashed":
        outcome.content += " " + outcome.trace.output[-1000:].decode(errors="replace").strip()
    if outcome.status != "ok" and terms.root not in outcome.content:
        outcome.content = f"{entry}: {outcome.content}"
    return worker, outcome
