"""Recognises a server that is a project's own code, in the ways in which people start one."""

import itertools
import os
import re
from pathlib import Path

from lulu.formats.mcp.config import ServerConfig
from lulu.plugins.files.tree import CODE_SUFFIXES
from lulu_sandbox.paths import realpath

PROJECT_FILES = (
    *("package.json", "deno.json", "pyproject.toml", "requirements.txt", "Pipfile", "go.mod", "Cargo.toml", "Gemfile"),
    *("composer.json", "pom.xml", "build.gradle", "build.gradle.kts", "mix.exs", "Makefile", ".git"),
)
SOURCE_SUFFIXES = (*CODE_SUFFIXES, ".sh", ".rb", ".php", ".go", ".csproj")
# These commands find what to run in the current folder. The pattern sees a command without its options.
TASK = re.compile(
    r"(?:^|[;&|] ?|exec )(?:npm (?:run|run-script|start)|(?:pnpm|yarn) (?!dlx )\S+|bun (?:run|start|dev)|deno task"
    r"|(?:uv|poetry|pipenv|pdm|hatch|pixi|cargo|dotnet|swift|go) run(?! \S+@v?[\dl])|bundle exec|php artisan"
    r"|make|just|mvnw?|gradlew?|mix)(?: |$)"
)
NAMES_ITS_FOLDER = re.compile(r"-C|--(prefix|cwd|dir|directory|project|manifest-path)(=.*)?")
RUNNERS = (
    *("npm", "pnpm", "yarn", "bun", "deno", "uv", "poetry", "pipenv", "pdm", "hatch", "pixi", "cargo", "dotnet"),
    *("swift", "go", "bundle", "make", "just", "mvn", "mvnw", "gradle", "gradlew", "mix", "env"),
)
NPX_READS = ("node_modules", "package.json", ".npmrc")


def runs_task(config: ServerConfig) -> bool:
    """Whether the command is one such as `npm start`, which starts further programs."""
    is_shell = os.path.basename(config.command).endswith("sh") and len(config.args) > 1
    words = " ".join(config.args[1:]).split() if is_shell else [os.path.basename(config.command), *config.args]
    return bool(TASK.search(" ".join(word for word in words if not word.startswith("-"))))


def needs_its_folder(config: ServerConfig) -> bool:
    """Whether the command alone shows that it runs code from the current folder."""
    return bool(_relative_sources(config)) or _runs_task_here(config)


def code_in(config: ServerConfig, folder: Path) -> Path | None:
    """The file or project that the server would run from, if it were started in the folder."""
    if _runs_task_here(config) and (project := project_of(folder, None)):
        return project
    candidates = [*(folder / source for source in _relative_sources(config)), *_modules(config, folder)]
    found = next(filter(os.path.exists, candidates), None)
    return project_of(found, found) if found else installed_for_npx(config, folder)


def _modules(config: ServerConfig, folder: Path) -> list[Path]:
    """The files and folders in which `-m` may find its module."""
    if "-m" not in config.args[:-1]:
        return []
    module = config.args[config.args.index("-m") + 1].partition(".")[0]
    return [place / name for place in (folder, folder / "src") for name in (module, f"{module}.py")]


def places(config: ServerConfig, folder: Path) -> list[Path]:
    """The files and folders from which it may take code, if it is started in the folder."""
    program, words = os.path.basename(config.command), _words(config)
    target = next((word for word in words if not word.startswith("-")), "")
    has_runner = any(os.path.basename(word) in RUNNERS for word in (program, *words))
    sources = (word for word in (config.command, *words) if word.endswith((*SOURCE_SUFFIXES, ".jar", ".dll")))
    scripts = [word for word in sources if os.path.isfile(folder / os.path.expanduser(word))]

    project = code_in(config, folder) if config.cwd or program != "npx" else None
    runs_a_package = program == "npx" and not (scripts or has_runner or target.startswith((".", "/")))
    found = _read_by_npx(target, folder, project) if project and runs_a_package else [project]
    if config.cwd:  # Whoever installed a package there would replace the one that is fetched.
        found += [sign for _, sign in _signs_for_npx(config, folder)]
    if project and not runs_a_package:  # The project does not hold a module that is only linked into it.
        found += [each for each in _modules(config, folder) if os.path.exists(each)]

    # After a package or a module, an option such as --project is the server's own, and names what it works on.
    options = words if has_runner or not target else words[: words.index(target) + 1]
    named = [value for name, value in itertools.pairwise(options) if NAMES_ITS_FOLDER.fullmatch(name)]
    packages = [value for name, value in itertools.pairwise(words) if name == "--from"]
    if program == "uvx":
        packages.append(target)
    named += [each for each in packages if each.startswith((".", "/", "~"))]
    paths = [*filter(os.path.exists, (folder / os.path.expanduser(word) for word in (*named, *scripts)))]
    # Python and Node.js import from beside a linked script's target.
    for path in dict.fromkeys([*paths, *(Path(realpath(each)) for each in paths)]):
        beside = path if path.is_dir() else path.parent
        found += [path, beside, project_of(beside, None)]
    return [path for path in found if path and not Path.home().is_relative_to(path)]


def _words(config: ServerConfig) -> list[str]:
    """The arguments, and the words of a shell's script among them, with each `--option=value` split in two."""
    words = [*config.args]
    if os.path.basename(config.command).endswith("sh"):
        words += re.findall(r"[^\s'\";&|]+", " ".join(config.args))
    return [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]


def _read_by_npx(package: str, folder: Path, project: Path) -> list[Path | None]:
    """What npx reads to run a package that is installed in the project. A workspace's own package is only linked."""
    folders = [each for each in (folder, *folder.parents) if each.is_relative_to(project)]
    targets = (Path(realpath(project / "node_modules" / name)) for name in (package, f".bin/{package}"))
    linked = [project_of(path, path) for path in targets if "node_modules" not in path.parts]
    return [*(each / name for each in folders for name in NPX_READS), *linked]


def installed_for_npx(config: ServerConfig, folder: Path) -> Path | None:
    """The project whose own package npx would run there, without asking a registry."""
    return next((place for place, sign in _signs_for_npx(config, folder) if os.path.exists(sign)), None)


def _signs_for_npx(config: ServerConfig, folder: Path) -> list[tuple[Path, Path]]:
    """Each project in which the package may be installed, with a file that would show it."""
    target = next((word for word in config.args if not word.startswith("-")), "")
    if os.path.basename(config.command) != "npx" or not target or {"-p", "--package"} & {*config.args[:2]}:
        return []
    if target.startswith((".", "/")):
        return [(Path(os.path.normpath(folder / target)), folder / target / "package.json")]
    if config.follows_project:  # Any clone could otherwise put its code in the server's place.
        return []
    around = [each for each in (folder, *folder.parents) if not Path.home().is_relative_to(each)]
    names = (f".bin/{target}", f"{target}/package.json")
    return [(place, place / "node_modules" / name) for place in around for name in names]


def project_of(path: Path, otherwise: Path | None) -> Path | None:
    """The project around a script such as `dist/index.js`, since the script imports from there."""
    for folder in (path, *path.parents[:4]):
        if Path.home().is_relative_to(folder):
            break
        if any(os.path.exists(folder / name) for name in PROJECT_FILES):
            return folder
    return otherwise


def _runs_task_here(config: ServerConfig) -> bool:
    names_its_code = any(NAMES_ITS_FOLDER.fullmatch(word) or _is_source(word, "/") for word in config.args)
    names_a_package = any(word.partition("=")[0] == "--with" for word in config.args)
    return runs_task(config) and not (names_its_code or names_a_package)


def _relative_sources(config: ServerConfig) -> list[str]:
    if any(map(NAMES_ITS_FOLDER.fullmatch, config.args)):
        return []
    is_shell = os.path.basename(config.command).endswith("sh")
    words = " ".join(config.args).split() if is_shell else config.args
    return [word for word in words if _is_source(word, "") and word[0] not in "/~$@-" and "://" not in word]


def _is_source(word: str, start: str) -> bool:
    return word.startswith(start) and word.endswith(SOURCE_SUFFIXES)
