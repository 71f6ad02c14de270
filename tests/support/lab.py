"""A home, a project and a folder outside both, with the ways to drive Lulu in them."""

import asyncio
import contextlib
import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import lulu
from support import forking
from support.forking import FRESH_LULU, LULU

# For shell commands. The plugins of pytest that are installed here take a second to import.
PYTHON = shlex.quote(sys.executable)
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


LANGUAGES = ["py", pytest.param("js", marks=needs("node"))]


class Lab:
    def __init__(self, root):
        self.root = root.resolve()
        self.home = self.root / "lulu home"
        self.plugins = self.home / "plugins"
        self.project = self.root / "project"
        self.outside = self.root / "outside"
        self.project.mkdir()
        self.outside.mkdir()
        self._closers = contextlib.AsyncExitStack()
        self.enter, self.close = self._closers.enter_context, self._closers.aclose

    def save(self, name, text):
        return write(self.plugins / name, text)

    def tool(self, name, body, language="py", head="", permissions=(), **fields):
        """A one-file plugin with one tool of the same name, whose `execute` has this body."""
        fields = {"name": name, "description": f"The {name} tool.", "input_schema": {"type": "object"}, **fields}
        fields["permissions"] = list(permissions)
        head, body = textwrap.dedent(head), textwrap.indent(textwrap.dedent(body), "    ")
        if language == "js":
            text = f"{head}\nexport default {{ ...{json.dumps(fields)}, async execute(input, config) {{\n{body}\n}} }};"
        else:
            attributes = "".join(f"{key} = {value!r}\n" for key, value in fields.items())
            text = f"{head}\n{attributes}{'async ' * ('await ' in body)}def execute(input, config):\n{body}\n"
        return self.save(f"{name}.{language}", text)

    def shell(self):
        """The plugin `sh`, whose tool runs a script and fails if that does."""
        body = """
            done = subprocess.run(["bash", "-ec", input["script"]], stdout=-1, stderr=-2, text=True)
            if done.returncode:
                raise lulu.ToolError(done.stdout or "It failed.")
            return done.stdout
        """
        return self.tool("sh", body, head="import subprocess, lulu", timeout=150)

    def data_folders(self):
        return [each for each in (self.home / "data").iterdir() if each.suffix != ".fetched"]

    def configure(self, text):
        write(self.home / "config.toml", text)

    def unloaded_host(self):
        host = lulu.Host(home=self.home, project=self.project)
        self.later(host.close)
        return host

    async def host(self):
        return await self.unloaded_host().__aenter__()

    def run(self, *arguments, input="", code=0, fresh=False, **options):
        done, options = None, {"cwd": self.project, "env": os.environ, **options}
        is_plain = options.keys() == {"cwd", "env"} and len(input) < 4096 and "FORKING_SERVER" in options["env"]
        if is_plain and not fresh:
            done = forking.run(arguments, input, **options)
        done = done or subprocess.run(
            [*(FRESH_LULU if fresh else LULU), *map(str, arguments)],
            **{"input": input, "capture_output": True, "text": True, "timeout": 120, **options},
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def events(self, *arguments, **options):
        return [json.loads(line) for line in self.run(*arguments, "--json", **options).stdout.splitlines()]

    def start(self, *arguments, fresh=False, **options):
        """Only a `fresh` process is the host itself, which can be stopped and whose descendants are its workers."""
        command = [*(FRESH_LULU if fresh else LULU), *map(str, arguments)]
        process = subprocess.Popen(command, cwd=self.project, stdin=subprocess.DEVNULL, **options)
        self.later(lambda: (process.kill(), process.communicate()))
        return process

    def command_lines(self, word):
        """A function that gives this process's descendants whose command line has the word."""
        return lambda: [pid for pid in children() if word in command_line(pid)]

    def later(self, close):
        @self._closers.push_async_callback
        async def closer():
            if asyncio.iscoroutine(closing := close()):
                await closing


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(text, bytes):
        path.write_bytes(text)
    else:
        path.write_text(textwrap.dedent(text) if isinstance(text, str) else json.dumps(text))
    return path


def alive(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def command_line(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
    except OSError:
        return ""


def children(pid=None):
    from lulu_sandbox.processes import descendants

    return set(descendants(pid or os.getpid()))


def sandbox_processes():
    """The templates, keepers and Python workers among this process's descendants."""
    return {pid for pid in children() if "lulu_sandbox" in command_line(pid)}


async def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.01)
    return value


async def turn(conversation, text):
    return [event async for event in conversation.send(text)]


def of_type(events, kind):
    return [event for event in events if (event["type"] if isinstance(event, dict) else event.type) == kind]


def install_extension(lab, name, code):
    """Returns the environment in which a command finds the extension."""
    write(lab.outside / f"{name}.py", code)
    write(lab.outside / f"{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
    write(lab.outside / f"{name}-1.dist-info/entry_points.txt", f"[lulu]\n{name} = {name}\n")
    return {**os.environ, "PYTHONPATH": str(lab.outside)}


def waits_for(path):
    """Plugin code that blocks until a file exists, so that a test decides when it goes on."""
    return f"import os, time\nwhile not os.path.exists({str(path)!r}): time.sleep(0.05)\n"


async def sh(host, script):
    """Run a script through the plugin that `Lab.shell` saves."""
    return await host.call("sh", {"script": textwrap.dedent(script)})


def clean(result):
    """What a call gave, provided that it succeeded and that Lulu had nothing to add."""
    assert (result.status, result.missing, result.hint) == ("ok", [], ""), result
    return result.content


async def with_shell(lab, *tags):
    lab.shell()
    host = lab.unloaded_host()
    await host.grant("sh", "shell", *tags)
    return host


def fill_log(lab, count, days=3):
    """Calls to the plugin `filler` over the last days. Only the tenth has failed."""
    lab.run("log")
    start, step = time.time() - days * 86_400, days * 86_400 / count
    rows = (
        (start + n * step, json.dumps({"n": n}), *(("error", "Caf\xe9 is 100% closed.") if n == 9 else ("ok", "Fine.")))
        for n in range(count)
    )
    with contextlib.closing(sqlite3.connect(lab.home / "log.db")) as log, log:
        log.executemany(
            "INSERT INTO calls VALUES (NULL, ?, 0, 'cli', 'filler', 'fill', ?, ?, 0.01, ?, NULL, NULL)", rows
        )
