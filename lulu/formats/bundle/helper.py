"""The worker that runs a bundle's scripts and reads its `@file`s. It runs Lulu's code under the bundle's grants."""

from dataclasses import replace
from pathlib import Path

import lulu_sandbox
from lulu.calls.results import Outcome
from lulu.calls.tool import TEXT, ToolSpec
from lulu.plugins.declarations import Declared
from lulu.plugins.placeholders import Placeholders
from lulu.plugins.source import Launch, Part
from lulu.plugins.tools.helper_names import READ, RUN
from lulu.sandboxing.session import PluginSession
from lulu.sandboxing.spec import Program
from lulu.sandboxing.worker import Worker

CODE = Path(lulu_sandbox.__file__).resolve().with_name("bundle_tools.py")
NEEDS = ("shell", "filesystem:read:.")  # A command needs these to run and to read the project.
RUN_FIELDS = {
    "command": TEXT,
    # Lulu fills these in, so no approval rule needs to pin them.
    "arguments": {"type": "array", "items": TEXT, "readOnly": True},
    "variables": {"type": "object", "readOnly": True},
}
TOOLS = (
    ToolSpec(RUN, "Run a command.", {"type": "object", "properties": RUN_FIELDS, "required": ["command"]}),
    ToolSpec(READ, "Read a file.", {"type": "object", "properties": {"path": TEXT}, "required": ["path"]}),
)


class Helper(Part):
    entry = CODE
    hidden_tools = Declared(TOOLS)

    def __init__(self, placeholders: Placeholders | None = None) -> None:
        self._placeholders = placeholders or Placeholders()

    def configured(self, placeholders: Placeholders) -> "Helper":
        return Helper(placeholders)

    async def start(self, launch: Launch) -> tuple[PluginSession, Outcome]:
        # Sensitive options are only for the bundle's servers, since a script's output goes into a prompt.
        sensitive = {state.secret for state in self._placeholders.options.values()}
        spec = replace(
            launch.spec,
            variables={name: value for name, value in launch.spec.variables.items() if name not in sensitive},
            secrets={name: value for name, value in launch.spec.secrets.items() if name not in sensitive},
            program_folders=self._placeholders.program_folders,
        )
        program = Program(preload=("python",), environment=self._placeholders.variables)
        worker = Worker(process := await launch.runtime.start(program, spec))
        return worker, await worker.load(str(CODE), None, process.project, root=str(CODE))
