"""Kills hosts at random moments of their work, and checks the home after each: python victim.py FOLDER KILLS"""

import asyncio
import itertools
import json
import os
import random
import re
import select
import sqlite3
import sys
import time
import traceback
from pathlib import Path
from unittest import mock

import jsonschema  # noqa: F401  These are imported before the fork, so that a kill lands in the work.

import lulu
import lulu.agent.loop
import lulu.manage.adding
import lulu.manage.install.installer
from lulu.plugins.scan.registry import Registry
from lulu.testing import ScriptedModel, call
from lulu_sandbox import libc
from support.forking import shared_template
from support.lab import children, write

CODE = "import lulu, os\n@lulu.tool(read_only=True)\ndef version(): os.system('sleep 300 &'); return {}\n"


def publish(folder, name, number):
    (folder / name).mkdir(exist_ok=True)
    (folder / name / "lulu-plugin.json").write_text(json.dumps({"name": name, "version": str(number)}))
    (folder / name / "index.py").write_text(CODE.format(number))
    return folder / name


async def work(folder, first, acknowledge):
    async with lulu.Host(folder / "home", folder) as host:
        for number in itertools.count(first):
            action = random.choice(["grant", "update", "install", "turn", "restore", "trust", "server"])
            done = number
            if action == "grant":
                await host.grant("main", f"env:V{number}")
            elif action == "update":
                publish(folder, "main", number)
                await host.installer.update("main")
            elif action == "restore":
                await host.installer.restore("spare")
            elif action == "trust":
                write(folder / ".lulu/plugins/shared.py", f"def shared(): 'Shared.'; return {number}")
                await host.trust.accept(await host.trust.review())
            elif action == "server":
                if any(plugin.name == "remote" for plugin in host.plugins):
                    await host.installer.remove("remote")
                await host.mcp.add("remote", url="https://mcp.example.test", headers={"X-Api-Key": f"key-{number:020}"})
            elif action == "install":
                for other in (plugin for plugin in host.plugins if re.fullmatch(r"p\d+", plugin.name)):
                    acknowledge(["install", None])
                    await host.installer.remove(other.name)
                await host.installer.install(publish(folder, done := f"p{number}", number))
            else:
                conversation = host.conversation(ScriptedModel(call("main__version"), "Done.", "A summary."))
                for text in ("Go.", "/compact"):
                    done = [event async for event in conversation.send(text)][-1].conversation
            acknowledge([action, done])


async def inspect(folder, acknowledged):
    for store in folder.glob("home/**/*.db"):
        assert sqlite3.connect(store).execute("PRAGMA integrity_check").fetchone() == ("ok",)
    async with lulu.Host(folder / "home", folder) as host:
        records, latest = Registry(host.home.plugins).records(), dict(acknowledged)
        installed = {p.name: (p.status, p.version) for p in host.plugins if p.source}
        assert installed == {n: ("ready", r["version"]) for n, r in records.items() if r["source"]}
        assert {host.plugin("spare").version, *(v.record["version"] for v in host.installer.versions("spare"))} == {
            *"12"
        }
        for plugin in host.plugins:
            assert plugin.status != "broken", plugin
            assert plugin.name != "remote" or {*records["remote"]["secrets"]} <= {*host.secrets.names()}
        if any(plugin.name == "shared" and plugin.status == "ready" for plugin in host.plugins):
            assert int((await host.call("shared")).content) >= latest.get("trust", 0)
        main = host.plugin("main")
        assert (await host.call("main__version")).content == main.version and int(main.version) >= latest.get(
            "update", 0
        )
        assert {f"env:V{n}" for action, n in acknowledged if action == "grant"} <= set(main.granted)
        assert latest.get("install") in (None, *records)
        assert "running" not in {entry["status"] for entry in host.log.entries(last=20)}
        for id in (id for action, id in acknowledged[-20:] if action == "turn"):
            assert {"Done.", "A summary."} <= {message.text for message in host.conversations.open(id).messages}
        for each in host.conversations.all()[:1]:
            conversation = host.conversation(model := ScriptedModel("Resumed."), id=each["id"])
            assert [event async for event in conversation.send("Go on.")][-1].status == "ok"
            sent = model.requests[0].messages
            assert [c.id for m in sent for c in m.calls] == [m.call_id for m in sent if m.role == "tool"]


async def prepare(folder):
    async with lulu.Host(folder / "home", folder) as host:
        await host.installer.install(publish(folder, "main", 0))
        await host.grant("main", "shell")
        await host.installer.install(publish(folder, "spare", 1))
        publish(folder, "spare", 2), await host.installer.update("spare")


def none_survives(own):
    """This process adopts every orphan, so it has only its own children left once all of them have ended."""
    deadline = time.monotonic() + 30
    while (others := children() - own) and time.monotonic() < deadline:
        os.waitpid(-1, os.WNOHANG)[0] or time.sleep(0.005)
    return not others


def main(folder, kills, start_template):
    """Each victim starts a template, which must end with it. The other hosts share one."""
    libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
    own, sharing = children(), mock.patch("lulu.sandboxing.template._start", start_template)
    with sharing:
        asyncio.run(prepare(folder))
    acknowledged, moments = [], random.Random(0)
    for number in range(1, kills + 1):
        heard, told = os.pipe()
        if not (victim := os.fork()):
            random.seed(number)
            try:
                asyncio.run(work(folder, number * 1000, lambda done: os.write(told, json.dumps(done).encode() + b"\n")))  # noqa: B023
            finally:
                traceback.print_exc(), os._exit(1)
        os.close(told), select.select([heard], [], [], 30), time.sleep(moments.uniform(0, 0.3))
        os.kill(victim, 9)
        assert os.waitpid(victim, 0)[1] == 9 and none_survives(own)
        with open(heard) as lines:
            acknowledged += map(json.loads, lines)
        with sharing:
            asyncio.run(inspect(folder, acknowledged))
    print(f"{kills} kills, {len(acknowledged)} acknowledged")


if __name__ == "__main__":
    with shared_template() as start:
        main(Path(sys.argv[1]), int(sys.argv[2]), start)
