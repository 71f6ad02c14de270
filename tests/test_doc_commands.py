"""Each page's commands run in order, as they are written, and print what the page shows.

A `console` block has commands after `$ `, each with its output, in which `...` stands for any part of a line. An `sh`
block has commands that must only succeed. Loopback servers stand in for git, npm's registry and a remote
server, and the manual's own `echo` for the model.
"""

import re
import subprocess

import pytest

from support.bundles import GitServer, bundle, commit, fill, ssh_host
from support.examples import LASTING_CACHE
from support.lab import install_extension, needs, write
from support.packages import npm_registry
from support.web import Server
from test_docs import FILES, PAGES, ROOT

pytestmark = [pytest.mark.slow, needs("git")]

NOT_RUN = {
    "It needs an outside service.": r"lulu call (get_weather|forecast__|gh |\w+_linear_|\w+_slack_|\w+_sheet)|pip ",
    "It needs GitHub's server.": r"lulu (mcp add|grant) github ",
    "It runs this suite or a benchmark.": r"scripts/",
    "It waits for a browser, and has tests of its own.": r"lulu web",
}
# What a page takes for granted before a command, or tells the reader to do in its text.
BEFORE = {
    "lulu tools limit 'send_slack": "lulu plugins install example:slack",
    "lulu approvals add": "lulu plugins install example:workspace",
    "lulu plugins configure tracker region": "lulu plugins install ~/tracker",
    "lulu plugins update": "(cd ~/../repositories/acme/review-kit; echo New. > commands/review.md; git commit -am New)",
    "lulu call list_tables": "lulu grant database filesystem:read:.",
    "git clone": "git clone . ~/../over-ssh/acme/shop; mkdir ~/teammate; cd ~/teammate",
}
TYPED = {"lulu secrets set DATABASE_URL": "sqlite:///shop.db", "lulu secrets set": "a-secret-value"}
NEEDS = {
    "docs/guides/confine-a-server.md": needs("npx"),
    **dict.fromkeys(["docs/guides/recipes.md", "plugins_examples/gh/README.md"], needs("gh")),
}
REFUSALS = ("denied:", "needs_permission:")
NEXT = "--- next command ---"

# Two tools of @modelcontextprotocol/server-filesystem.
FILESYSTEM_SERVER = """#!/usr/bin/env node
const fs = require("fs");
const tools = {
  read_text_file: ({ path }) => fs.readFileSync(path, "utf8"),
  write_file: ({ path, content }) => fs.writeFileSync(path, content) ?? "Written.",
};
const expanded = (input) => ({ ...input, path: input.path.replace("~", process.argv[2].replace("/notes", "")) });
const methods = {
  initialize: () => ({
    protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "files", version: "1" },
  }),
  "tools/list": () => ({ tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })) }),
  "tools/call": (call) => {
    try {
      return { content: [{ type: "text", text: tools[call.name](expanded(call.arguments)) }] };
    } catch (error) {
      return { content: [{ type: "text", text: error.message }], isError: true };
    }
  },
};
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const answer = method in methods ? { result: methods[method](params) } : { error: { code: -32601, message: "No." } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
"""


def commands_in(page):
    """Each command, with the output that the page shows, or None. A block that is a named script has its own test."""
    found = []
    for kind, block in re.findall(r"```(sh|console)\n(?!# \S+\.sh\n)(.*?)```", page.read_text(), re.DOTALL):
        if kind == "console":
            found += re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
        else:
            found += [(re.sub(r" +# .*", "", line), None) for line in block.splitlines() if line]
    return [each for each in found if not any(re.match(pattern, each[0]) for pattern in NOT_RUN.values())]


def script_for(commands):
    lines = ["set -u -o pipefail", "exec 2>&1"]
    for command, _ in commands:
        lines += [f"{{ {step}; }} &> /dev/null" for start, step in BEFORE.items() if command.startswith(start)]
        typed = next((text for start, text in TYPED.items() if command.startswith(start)), "")
        lines += [f"{command} <<< {typed}" if typed and "<" not in command else command, f'echo "{NEXT}$?"']
    return "\n".join(lines)


def shows(shown, printed):
    """Progress, such as `Loading notes…`, comes and goes with the machine's speed."""
    pattern = ".*".join(map(re.escape, shown.split("...")))
    return re.fullmatch(pattern, re.sub(r"(?m)^.*…\n", "", printed))


@pytest.fixture
def world(lab, user_home, lulu_on_path, monkeypatch):
    """The reader's home, with the plugins of the first pages and the project ~/shop."""
    monkeypatch.delenv("LULU_HOME")
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME", "GEMINI_CLI_HOME", "OPENCODE_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    server = lab.enter(GitServer(lab, monkeypatch))
    ssh_host(lab, monkeypatch)
    with server.settings.open("a") as settings:
        print("insteadOf = https://example.com/\n[user]\nname = a\nemail = a@example.test", file=settings)
    commit(bundle(server.root / "acme/review-kit", {"commands/review.md": "Review the diff."}))
    package = {"name": "@modelcontextprotocol/server-filesystem", "version": "1.0.0", "bin": {"files": "index.js"}}
    lab.enter(npm_registry(package, {"index.js": FILESYSTEM_SERVER}, lab, monkeypatch))
    remote = lab.enter(Server())
    write(user_home / ".lulu/config.toml", f'[network.connect_to]\n"mcp.example.com:443" = "127.0.0.1:{remote.port}"')
    monkeypatch.setenv("UV_CACHE_DIR", str(LASTING_CACHE / "uv"))  # Some examples need published packages.

    for name in (".lulu/plugins/hello.py", ".lulu/plugins/lines.py", "todos.py"):
        write(user_home / name, FILES[f"~/{name}"])
    wiki = {"url": "https://wiki.example.com/mcp", "headers": {"Authorization": "Bearer a-token-0123456789"}}
    write(user_home / ".cursor/mcp.json", {"mcpServers": {"wiki": wiki}})
    fill(user_home, {"notes/todo.md": "Buy milk.", "notes/private/diary.md": "", ".ssh/id_ed25519": "Not a key."})
    bundle(
        user_home / "tracker", userConfig={"region": {}, "retries": {"type": "number"}, "token": {"sensitive": True}}
    )
    files = {"README.md": "One.\nTwo.\n", "TODO.md": "Ship it", "tests/test_cart.py": "", "shop.db": ""}
    commit(fill(user_home / "shop", {**files, "token.txt": "a-token", "key.json": {"type": "service_account"}}))
    write(user_home / "shop/.env", "KEY=1")
    return {**install_extension(lab, "lulu_extras", FILES["lulu_extras.py"]), "LULU_MODEL": "echo"}


NAMES = sorted(str(page.relative_to(ROOT)) for page in PAGES if commands_in(page))


@pytest.mark.parametrize("name", [pytest.param(name, marks=NEEDS.get(name, ())) for name in NAMES])
def test_a_pages_commands_do_what_it_shows(world, user_home, name):
    commands = commands_in(ROOT / name)
    options = {"cwd": user_home / "shop", "env": world, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    output = subprocess.run(["bash", "-c", script_for(commands)], encoding="utf-8", **options).stdout
    results = re.findall(rf"(.*?){NEXT}(\d+)\n", output.replace(str(user_home), "/home/you"), re.DOTALL)
    for (command, shown), (printed, status) in zip(commands, results, strict=True):
        report = f"$ {command}\n{printed}"
        assert int(status) == (1 if shown and shown.startswith(REFUSALS) else 0) and "Traceback" not in printed, report
        assert shown is None or shows(shown, printed), report
