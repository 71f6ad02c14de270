"""A bundle's folders, as its servers, commands and scripts see them."""

import pytest

from lulu.testing import ScriptedModel, call
from support.bundles import SERVER, bundle, expanded, program
from support.lab import of_type, turn, write

RUNS_SERVER = {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}


def with_server(folder, files=(), **config):
    return bundle(folder, {"server.py": SERVER, ".mcp.json": {"s": {**RUNS_SERVER, **config}}, **dict(files)})


async def run(host, code):
    result = await host.call("s__run", {"code": code})
    assert result.ok, result
    return result.content


@pytest.mark.slow
async def test_a_servers_folders_take_no_grant_and_its_data_survives_an_update(lab):
    env = {"STATE": "${CLAUDE_PLUGIN_DATA}/state.json", "HERE": "${CLAUDE_PROJECT_DIR:-.}", "OWN": "${OWN:-x}"}
    source, host = with_server(lab.outside / "kit", env=env), await lab.host()
    await host.installer.install(source)
    assert host.plugin("kit").requested == ["env:OWN"]
    await host.revoke("kit")
    await run(host, "os.write(os.open(os.environ['STATE'], os.O_CREAT | os.O_WRONLY), b'kept')")
    write(source / "commands/where.md", "${CLAUDE_PLUGIN_DATA}")
    await host.installer.update("kit")
    (data,) = lab.data_folders()
    assert (await run(host, "open(os.environ['STATE']).read()"), await expanded(host, "kit:where")) == (
        "kept",
        str(data),
    )
    names = ["HERE", "CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT", "CLAUDE_PLUGIN_DATA"]
    seen = await run(host, f"'|'.join(map(os.environ.get, {names}))")
    assert seen.split("|") == [*map(str, (lab.project, lab.project, lab.plugins / "kit", data))]


@pytest.mark.parametrize("cwd", ["./work", "${CLAUDE_PLUGIN_ROOT}/work", "${CLAUDE_PLUGIN_DATA}"])
async def test_a_server_starts_in_its_cwd(lab, cwd):
    with_server(lab.plugins / "kit", {"work/file": ""}, cwd=cwd)
    found = await run(await lab.host(), "os.getcwd()")
    assert found == str(lab.data_folders()[0] if "DATA" in cwd else lab.plugins / "kit/work")


@pytest.mark.slow
async def test_a_project_whose_name_looks_like_a_variable_stays_as_it_is(lab):
    lab.project = write(lab.root / "${A} $(touch x)" / "file", "").parent
    command = "!`echo ${CLAUDE_PROJECT_DIR}` ${CLAUDE_PROJECT_DIR}"
    with_server(lab.plugins / "kit", {"commands/go.md": command}, env={"HERE": "${CLAUDE_PROJECT_DIR}"})
    await (host := await lab.host()).grant("kit", "shell", "filesystem:write:.")
    assert (await run(host, "os.environ['HERE']"), host.plugin("kit").requested) == (str(lab.project), [])
    assert await expanded(host, "kit:go") == f"{lab.project} {lab.project}" and not (lab.project / "x").exists()


@pytest.mark.slow
async def test_a_server_may_be_a_program_in_bin_or_in_its_data(lab):
    kit = program(
        with_server(lab.plugins / "kit", command="serve", args=[]), "serve", f"#!/usr/bin/env python3\n{SERVER}"
    )
    host = await lab.host()
    assert await run(host, "os.environ['PATH'].split(':')[-1]") == str(kit / "bin")
    write(lab.data_folders()[0] / "made.py", SERVER)
    with_server(kit, args=["${CLAUDE_PLUGIN_DATA}/made.py"])
    await host.reload()
    assert (host.plugin("kit").requested, await run(host, "1 + 1")) == ([], "2")


async def test_scripts_get_the_folders_and_find_the_programs_in_bin(lab):
    text = "!`count; ls -d /; cat '${CLAUDE_PLUGIN_DATA}/counted'`"
    kit = bundle(lab.plugins / "kit", {"commands/go.md": text, "commands/tell.md": "Run `count` now."})
    program(kit, "count", '#!/bin/sh\necho "$CLAUDE_PROJECT_DIR" | tee "$CLAUDE_PLUGIN_DATA/counted"')
    program(kit, "ls", "#!/bin/sh\necho in its place")
    await (host := await lab.host()).grant("kit", "shell", "filesystem:read:.")
    assert (await expanded(host, "kit:go")).splitlines() == [str(lab.project), "/", str(lab.project)]
    model = ScriptedModel(call("run_skill_command", skill="kit:tell", command="count"), "Done.")
    events = await turn(host.conversation(model, approve=lambda request: True), "/tell")
    assert "To run count, use run_skill_command, with the skill kit:tell." in model.requests[0].messages[0].text
    assert of_type(events, "tool_result")[0].content == str(lab.project)


async def test_a_skill_that_only_the_user_can_send_still_runs_its_scripts(lab):
    skill = "---\ndisable-model-invocation: true\n---\nLog to ${CLAUDE_SESSION_ID}."
    bundle(lab.plugins / "kit", {"skills/ship/SKILL.md": skill, "skills/ship/go.sh": "echo shipped"})
    await (host := await lab.host()).grant("kit", "shell", "filesystem:read:.")
    model = ScriptedModel(call("run_skill_command", skill="ship", command="sh ${CLAUDE_SKILL_DIR}/go.sh"), "Done.")
    chat = host.conversation(model, approve=lambda request: True)
    assert of_type(await turn(chat, "/ship"), "tool_result")[0].content == "shipped"
    assert chat.messages[0].text.startswith(f"Log to {chat.id}.")
    assert "load_skill" not in [tool.name for tool in model.requests[0].tools]
