"""The manual's examples run, and its links and paths lead somewhere."""

import asyncio
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import lulu
from lulu.schemas.adaptation import wire_name
from support.lab import install_extension, needs, turn, write
from support.packages import python_index, wheel
from support.providers import calls

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("plugins_examples/*/README.md")]
# The blocks whose first line names a file.
FILES = {
    name: code
    for page in PAGES
    for code, name in re.findall(r"```\w+\n((?:#|//) (\S+\.\w+)\n.*?)```", page.read_text(), re.DOTALL)
}


@pytest.mark.slow
@needs("node")
async def test_every_plugin_in_the_docs_loads(lab, monkeypatch):
    lab.enter(python_index(dict([wheel("humanize", 4, {"humanize.py": ""})]), monkeypatch))
    saved = [lab.save(Path(name).name, code) for name, code in FILES.items() if name.startswith("~/.lulu/plugins/")]
    assert [plugin["problem"] for plugin in lab.json("plugins", "list")] == [None] * len(saved) and len(saved) > 8


@pytest.mark.slow
async def test_the_test_in_the_docs_passes(lab):
    write(lab.project / "hello.py", FILES["~/.lulu/plugins/hello.py"])
    tests = [write(lab.project / name, code) for name, code in FILES.items() if name.startswith("test_")]
    command = [sys.executable, "-m", "pytest", *tests]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # The reader has none of the suite's plugins.
    done = subprocess.run(command, cwd=lab.project, env=environment, capture_output=True, text=True)
    assert tests and done.returncode == 0, done.stdout


async def test_the_format_and_the_provider_for_contributors_work_as_installed_extensions(lab):
    for name in ("prompt_format", "parrot_provider"):
        write(lab.outside / f"{name}.py", FILES[f"{name}.py"])
        write(lab.outside / f"{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
        write(lab.outside / f"{name}-1.dist-info/entry_points.txt", f"[lulu]\n{name} = {name}\n")
    lab.save("greet.prompt", "Hello, $1.")
    environment = {**os.environ, "PYTHONPATH": str(lab.outside)}
    assert lab.run("ask", "/greet you", "--model", "parrot", env=environment).stdout == "Hello, you.\n"


@pytest.mark.slow
async def test_the_examples_of_the_python_api_run(lab):
    program = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/python.md").read_text(), re.DOTALL)[0]
    lab.save("hello.py", FILES["~/.lulu/plugins/hello.py"]), lab.tool("delete_all", "return 1")
    environment = {**install_extension(lab, "lulu_extras", FILES["lulu_extras.py"]), "LULU_MODEL": "echo"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.stdout.startswith("ok Hello, world!\n") and "'text': 'Greet the team'" in done.stdout, done.stderr
    assert lab.json("call", "delete_all", env=environment, code=1)["status"] == "denied"


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["anthropic"], indirect=True)
async def test_the_example_of_another_agent_loop_runs(lab, provider, monkeypatch, capsys):
    lab.save("sums.py", "import lulu\n@lulu.tool(name='größe.add')\ndef add(a: int): return a + 1")
    provider.script = [calls((wire_name("größe.add"), {"a": 41}), text="Adding."), "It is 42."]
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url), monkeypatch.chdir(lab.project)
    monkeypatch.setattr("sys.argv", ["own_loop.py", "Add."])
    await asyncio.to_thread(exec, FILES["own_loop.py"], {})  # A new interpreter would import the SDK again.
    assert (capsys.readouterr().out, provider.results()) == ("It is 42.\n", ["42"])


@pytest.mark.slow
async def test_tool_schemas_are_what_lulu_itself_sends(lab, provider):
    lab.save("sums.py", "import lulu\n@lulu.tool(name='größe.add')\ndef add(a: int): return a + 1")
    host = await lab.host()
    await turn(provider.conversation(host), "Hello.")
    assert host.tool_schemas(provider.name) == provider.requests[0].json["tools"][:1]
    with pytest.raises(lulu.LuluError, match="anthropic, openai, compatible"):
        host.tool_schemas("gemini")


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["anthropic"], indirect=True)
def test_the_recipe_for_ci_runs_with_no_terminal(lab, provider, lulu_on_path):
    body = "return os.environ['TRACKER_TOKEN'][:1]"
    text = f"import os, lulu\npermissions = ['env:TRACKER_TOKEN']\n@lulu.tool\ndef list_issues(): {body}"
    write(lab.project / ".lulu/plugins/tracker.py", text)
    lab.tool("other", "return 1")
    provider.script = [calls(("list_issues", {})), "Summary."]
    variables = {"ANTHROPIC_BASE_URL": provider.url, "TRACKER_TOKEN": "token-0123456789"}
    environment = {**os.environ, **variables}
    options = {"cwd": lab.project, "env": environment, "stdin": subprocess.DEVNULL, "capture_output": True}
    done = subprocess.run(["sh", "-c", FILES["nightly.sh"]], text=True, **options)
    assert (done.returncode, done.stdout.endswith("Summary.\n")) == (0, True), done.stderr
    assert "list_issues" in provider.tools() and "other" not in provider.tools()


def test_the_command_reference_is_current():
    reference = runpy.run_path(str(ROOT / "scripts/reference.py"))
    assert reference["PAGE"].read_text() == reference["page"](), "Run scripts/reference.py."


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                page,
                anchor,
            )


def test_every_page_is_in_the_manuals_index():
    index = ROOT / "docs/README.md"
    listed = {index.parent / file for file in re.findall(r"\]\(([^)]+)\)", index.read_text())}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {index}


def test_every_source_path_that_the_docs_name_exists():
    paths = {path for page in PAGES for path in re.findall(r"`((?:lulu|sandbox|tests)/[\w./]+)`", page.read_text())}
    assert paths and {path for path in paths if not (ROOT / path).exists()} == set()


@pytest.mark.slow
async def test_the_shell_completes_commands_plugins_and_tools(lab, lulu_on_path):
    lab.save("shop.py", "import lulu\n@lulu.tool\ndef get_price(): pass"), lab.run("tools")
    script = """eval "$(lulu completion bash)"; COMP_WORDS=($0); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _lulu_completion lulu; echo $COMPREPLY"""
    for typed, word in {"lulu plugins ins": "install", "lulu grant sh": "shop", "lulu call g": "get_price"}.items():
        assert subprocess.run(["bash", "-c", script, typed], capture_output=True, text=True).stdout == f"{word}\n"
