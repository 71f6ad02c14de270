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
    runtime, spec = launch.runtime, launch.spec
    real_entry = os.path.join(spec.root, entry.name) if os.path.isdir(spec.root) else spec.root
    program = replace(program, readable=(*program.readable, *filter(None, [packages])))
    worker = Worker(await runtime.start(program, spec))
    outcome = await worker.load(real_entry, packages, runtime.project, spec.root)
    if outcome.status == "crashed":
        outcome.content += " " + outcome.audit.output[-1000:].decode(errors="replace").strip()
    if outcome.status != "ok" and spec.root not in outcome.content:
        outcome.content = f"{entry}: {outcome.content}"
    return worker, outcome
