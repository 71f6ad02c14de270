import shutil
import subprocess
import sys
from pathlib import Path

import pip
import pytest

from support.bundles import commit, git
from support.lab import write
from support.packages import wheel
from support.providers import calls
from support.terminal import Terminal
from support.web import Server, stand_in

pytestmark = pytest.mark.slow

CHECK = "import unittest, app\nclass Test(unittest.TestCase):\n    def test(self): assert app.add(1, 2) == 3\n"
# It asks the same two hosts as pip, which takes a second for each try.
QUICK_PIP = """
    import io, re, sysconfig, urllib.request, zipfile
    page = urllib.request.urlopen("http://index.example.test/greeting/").read().decode()
    data = urllib.request.urlopen(re.search('href="(.*?)"', page)[1]).read()
    zipfile.ZipFile(io.BytesIO(data)).extractall(sysconfig.get_path("purelib"))
"""


def run(command):
    return calls(("run_command", {"command": command}))


def prompts(chat):
    return [line for line in chat.text.splitlines() if line.startswith("? ")]


@pytest.mark.parametrize(("installer", "keys"), [("pip", "uoo"), ("quick", "urrf")])
async def test_to_fix_test_install_and_commit_takes_few_prompts(lab, model, user_home, installer, keys):
    """The index and its files are on two hosts. They are allowed for one call, or for good."""
    name, data = wheel("greeting", "1.0", {"greeting.py": ""})
    page = 200, {"Content-Type": "text/html"}, f'<a href="http://files.example.test/{name}">{name}</a>'
    index, files = lab.enter(Server(lambda _: page)), lab.enter(Server(lambda _: data))
    stand_in(lab, {"index.example.test:80": index, "files.example.test:80": files})
    write(user_home / ".gitconfig", "[user]\nname = A\nemail = a@example.test\n")
    write(lab.project / "app.py", "def add(a, b):\n    return a - b\n"), write(lab.project / "test_app.py", CHECK)
    write(lab.project / ".gitignore", ".venv\n__pycache__\n"), commit(lab.project)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv := lab.project / ".venv"], check=True)
    packages = next(venv.glob("lib/*/site-packages"))
    if installer == "pip":  # To install pip takes seconds, so it is copied with its bytecode.
        shutil.copytree(Path(pip.__file__).parent, packages / "pip")
    else:
        write(packages / "pip.py", QUICK_PIP)
    lab.run("plugins", "install", "example:workspace")
    trusted = "--trusted-host index.example.test --trusted-host files.example.test"
    install = run(f".venv/bin/python -m pip install --retries 0 {trusted} -i http://index.example.test greeting")
    model.script = [
        calls(("read_file", {"file_path": "app.py"})),
        calls(("edit_file", {"file_path": "app.py", "old_string": "a - b", "new_string": "a + b"})),
        run("python3 -m unittest"),
        install,
        run(".venv/bin/python -c 'import greeting'"),
        run("git commit -am 'Add, and do not subtract'"),
        "It is committed.",
    ]
    chat = Terminal(lab, "ask", "Fix add, test it and commit.", *model.flags, PIP_DISABLE_PIP_VERSION_CHECK="1")
    for number, key in enumerate(keys, 1):
        chat.expect("[n] ", times=number)
        chat.press(key)
    assert chat.finish() == 0 and len(prompts(chat)) == len(keys), chat.text
    assert "a + b" in git(lab.project, "show", "HEAD") and "Exit status" not in str(model.results())


async def test_a_diff_a_reason_for_no_and_careful_modes_question(lab, model):
    write(lab.project / "app.py", "one\ntwo\n")
    lab.run("plugins", "install", "example:workspace"), lab.run("grant", "workspace")
    lab.tool("post", "return 'Sent.'"), lab.run("grant", "post", "network:chat.example.test")
    lab.run("approvals", "add", "post")
    edit = calls(("edit_file", {"file_path": "app.py", "old_string": "one\ntwo", "new_string": "one\n2"}))
    posts = [calls(("post", {"channel": channel})) for channel in ("#dev-a\x1b[2J", "#dev-b")]
    model.script = [edit, edit, *posts, "All done."]
    chat = Terminal(lab, "ask", "Go.", *model.flags, columns=60)
    chat.expect("[u] run all calls of workspace")
    assert "│  one\n  │ -two\n  │ +2\n" in chat.text, chat.text
    chat.press("w")
    chat.expect("Tell the model why not:")
    chat.press("Ask me twice.\r")
    chat.expect("[n] no", times=2)
    chat.press("y")
    chat.expect("This conversation has read files through workspace, and this call can send to chat.example.test.")
    chat.expect("[d] always let that data flow")
    chat.press("e")
    chat.expect("Rule: post(")
    chat.press("\x15post(channel=#dev-*)\r")
    assert chat.finish() == 1 and len(prompts(chat)) == 3 and b"\x1b[2J" not in chat.raw
    assert model.results()[0].endswith("They say: Ask me twice.") and model.results()[2:] == ["Sent."] * 2

    model.script = [calls(("read_file", {"file_path": "app.py"})), calls(("post", {"channel": "#all"})), "Done."]
    assert Terminal(lab, "ask", "Go.", "--no-careful", *model.flags).finish() == 0
