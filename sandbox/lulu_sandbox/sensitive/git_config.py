"""The hooks, scripts and further settings that git's configuration names, read without running git."""

import os
import re
import shlex
import urllib.parse
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lulu_sandbox.paths import inside, realpath
from lulu_sandbox.sensitive.repositories import WorkTree, read

# See githooks(5).
HOOKS = (
    *("applypatch-msg", "commit-msg", "prepare-commit-msg", "update", "proc-receive", "reference-transaction"),
    *(f"pre-{act}" for act in ("applypatch", "auto-gc", "commit", "merge-commit", "push", "rebase", "receive")),
    *(f"post-{act}" for act in ("applypatch", "checkout", "commit", "index-change", "merge", "receive", "rewrite")),
    *("post-update", "push-to-checkout", "sendemail-validate"),
)
FOLDER_KEYS = ("hookspath", "template", "templatedir")
COMMAND_KEYS = re.compile(
    "fsmonitor|clean|smudge|process|textconv|[a-z]*command|[a-z]*cmd|driver|external|pager|editor|helper|program|askpass"
    "|difffilter|uploadpack|receivepack|gitproxy|update|smtpserver|[a-z]*hook|tunnel|httpd|browser|args"
)
REMOTE_KEYS = ("remote", "pushremote", "pushdefault")  # Each takes a remote's name, or else a URL.
OPTIONAL = ":(optional)"  # Newer versions of git take this before a path that need not exist.
TOOL_SECTIONS = ("difftool", "mergetool", "browser", "man", "lfs")  # Their `path` names a program.
# A comment, a section's heading or a setting. See the syntax in git-config(1).
IN_QUOTES = r'"(?:\\.|[^"\\\n])*+"?'
ENTRY = re.compile(
    rf'[#;][^\n]*|\[([\w-]*)((?:{IN_QUOTES}|[^]"\n])*+)|([\w-]+)(?:[ \t]*=((?:\\.|{IN_QUOTES}|[^\\"#;\n])*+))?',
    re.DOTALL,
)
ESCAPES = {'"': "", "\\\n": "", "\\n": "\n", "\\t": "\t", "\\b": "\b", '\\"': '"', "\\\\": "\\"}
SHELL_WORD = re.compile(r"""[^\s;|&()<>`'"!=]+""")
QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
AFTER_EXPANSION = re.compile(r"""(?:[)}`]|\$\w+)"?(/[^\s;|&()<>`'"]+)""")
PYTHON_MODULE = re.compile(r"python.*? -m ?([\w.]+)")
MODULE_ENDINGS = (".py", "/__init__.py", "/__main__.py")
INTERPRETER = re.compile(r"(?:.*/)?((?:ba|da|k|z)?sh|python|node|perl|ruby|php)[\d.]*")
# What an interpreter adds to its argument as it looks for the script.
SCRIPT_ENDINGS = {"python": ("/__main__.py",), "node": (".js", ".node", "/package.json", "/index.js", "/index.node")}
IN_OPTION = re.compile(r"-[a-zA-Z](.+)")  # As in `awk -fclean.awk`.
BEFORE_GLOB = re.compile(r"([^*?[]*/)[^/]*[*?[]")
LOOKS_ELSEWHERE = re.compile(r"\bcd\s|PATH=")  # Such a command may find its script in any folder that it names.
LOOKS_LIKE_A_FILE = re.compile(r"/|\w\.[a-z]\w{0,3}$")


class Setting(NamedTuple):
    section: str
    subsection: str
    key: str
    value: str


def configured_paths(top: str, own_settings: Sequence[str]) -> tuple[list[str], list[str]]:
    """The hooks, scripts and settings that git uses in this work tree, and the settings that say so."""
    tree = WorkTree.at(top)
    is_cut_off = tree.is_cut_off
    # A plugin can remove a worktree's `commondir` and put it back, so the repository's settings count meanwhile too.
    if is_cut_off and os.path.basename(worktrees := os.path.dirname(tree.git_folder)) == "worktrees":
        tree = tree._replace(common_folder=os.path.dirname(worktrees))
    settings = [*own_settings, f"{tree.common_folder}/config", f"{tree.git_folder}/config.worktree"]
    found = [f"{tree.common_folder}/hooks"]
    seen = set()
    entries: list[Setting] = []
    for file in settings:
        # Files can include each other. What one includes is found from its folder, so that is a part of its identity.
        if (identity := (realpath(os.path.dirname(file)), os.path.basename(file))) in seen:
            continue
        seen.add(identity)
        entries += (in_file := [*_settings_in(file)])
        for section, _, key, value in in_file:
            if section == "pager" or COMMAND_KEYS.fullmatch(key):
                found += _scripts_in(value, tree)
            elif key in FOLDER_KEYS:
                found += _hooks_in(_anchored(value, top), top)
            elif key == "path" and section in TOOL_SECTIONS:
                found += _scripts_in(shlex.quote(value), tree)
            elif key == "path" and section in ("include", "includeif"):
                settings.append(_anchored(value, os.path.dirname(file)))
    found += (place for url in _remote_urls(entries) for place in _places_of_remote(url, top))
    # A work tree that is cut off from its configuration, as by a move, could have any of its files for a hook.
    if is_cut_off:
        found.append(top)
    return [*found, *settings], [*settings, f"{tree.git_folder}/commondir"]


def _hooks_in(folder: str, top: str) -> list[str]:
    """A folder that holds the work tree itself cannot be guarded as a whole."""
    holds_tree = inside(top, [realpath(folder)])
    return [os.path.join(folder, hook) for hook in HOOKS] if holds_tree else [folder]


def _remote_urls(entries: Sequence[Setting]) -> set[str]:
    """Each URL that git may fetch from or push to, both as it is written and as `insteadOf` rewrites it."""
    named = {each.subsection for each in entries if (each.section, each.key) == ("remote", "url")}
    urls = {each.value for each in entries if each.key in ("url", "pushurl")}
    urls |= {each.value for each in entries if each.key in REMOTE_KEYS} - {".", *named}
    rewrites = [(each.value, each.subsection) for each in entries if each.key in ("insteadof", "pushinsteadof")]
    return urls | {new + url.removeprefix(old) for old, new in rewrites for url in urls if url.startswith(old)}


def _places_of_remote(url: str, top: str) -> list[str]:
    """What keeps a file or a link from the places at which git looks for a remote on this machine.

    A file there can name a repository of the plugin's, whose hooks a push would run. A folder does no harm.
    """
    if url.startswith("file://"):  # git ignores the host.
        url = "/" + urllib.parse.unquote(url.removeprefix("file://"), errors="surrogateescape").partition("/")[2]
    path = url.rstrip("/")
    if ":" in path.partition("/")[0]:
        return []
    places = (_anchored(path + ending, top) for ending in ("", ".git"))
    return [place if os.path.isfile(place) else f"{place}/.git/config" for place in places]


def _scripts_in(command: str, tree: WorkTree) -> Iterator[str]:
    """The files that a command of git's configuration may run. git hands it to a shell, at the top of the work tree."""
    main_top = os.path.dirname(tree.common_folder) if tree.is_linked else tree.top

    def is_folder(word: str) -> bool:
        """A worktree may get a folder later, with a script already in it."""
        return any(os.path.isdir(_anchored(word, top)) for top in (tree.top, main_top))

    words = _possible_paths(command)
    if LOOKS_ELSEWHERE.search(command):
        folders = {part for word in words for part in word.split(":") if part and is_folder(part)}
        words |= {os.path.join(folder, word) for folder in folders for word in words}
    for word in words:
        # A new file could match a pattern too, so the whole folder is guarded.
        if (pattern := BEFORE_GLOB.match(word)) and is_folder(pattern[1]):
            folder = _anchored(pattern[1], tree.top)
            yield from [] if inside(tree.top, [realpath(folder)]) else [folder]
        path = _anchored(word, tree.top)
        # A script must be guarded before it exists, as in a worktree that has yet to be checked out.
        is_expected = LOOKS_LIKE_A_FILE.search(word) or os.path.isfile(_anchored(word, main_top))
        if os.path.isfile(path) or (is_expected and not os.path.isdir(path)):
            yield path


def _possible_paths(command: str) -> set[str]:
    quoted = [single or double for single, double in QUOTED.findall(command)]
    # A path that starts with a variable or a command's output most likely starts at the top, or in the home.
    computed = [start + rest for rest in AFTER_EXPANSION.findall(command) for start in (".", "~")]
    modules = [name.replace(".", "/") + end for name in PYTHON_MODULE.findall(command) for end in MODULE_ENDINGS]
    in_order = _shell_words(command)
    words = {*SHELL_WORD.findall(command), *in_order, *quoted, *computed, *modules, *_interpreted(in_order)}
    words |= {option[1] for word in words if (option := IN_OPTION.fullmatch(word))}
    # A word can be a command of its own, as after `sh -c`.
    inner = [_possible_paths(word) for word in in_order if " " in word and len(word) < len(command)]
    return words.union(*inner) - {""}


def _interpreted(words: list[str]) -> Iterator[str]:
    """The files in which an interpreter may find its script, whether or not they exist."""
    for at, word in enumerate(words):
        if (interpreter := INTERPRETER.fullmatch(word)) and words[at + 1 : at + 2] != ["-m"]:
            script = next((each for each in words[at + 1 :] if not each.startswith("-")), "")
            endings = ("", *SCRIPT_ENDINGS.get(interpreter[1], ())) if script else ()
            yield from (os.path.join(".", script + ending) for ending in endings)


def _settings_in(file: str) -> Iterator[Setting]:
    """Each setting, as git reads it."""
    section = subsection = ""
    for heading, rest, key, written in ENTRY.findall(os.fsdecode(read(file)).replace("\r\n", "\n")):
        if heading:
            section, subsection = heading.lower(), re.sub(r'^[.\s]+|"|\\(.)', r"\1", rest)
        if key and written:
            written = re.sub(r"^(?:[ \t]|\\\n)+", "", written).rstrip(" \t")
            value = re.sub(r'(?s)"|\\.', lambda found: ESCAPES.get(found[0], found[0]), written)
            yield Setting(section, subsection, key.lower(), value.removeprefix(OPTIONAL))


def _shell_words(command: str) -> list[str]:
    """The words without the shell's quotes and backslashes."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:
        return []


def _anchored(path: str, folder: str) -> str:
    return os.path.join(folder, os.path.expanduser(path.replace("\0", "")))
