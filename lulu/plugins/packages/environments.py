"""A part's packages as a whole, in either language: where they lie, installing them, and pinning them."""

import tempfile
from pathlib import Path

from lulu.common import programs
from lulu.common.progress import Progress
from lulu.errors import Temporary, describe
from lulu.plugins import packages
from lulu.plugins.packages import npm, npm_pins, python, python_pins
from lulu.plugins.packages.pins import NPM, PYTHON, Pins, Wanted
from lulu.storage import documents
from lulu.storage.home import Home

INSTRUCTIONS = "instructions"
AS_LOCKED = " as pinned in plugins.lock"
SCHEMAS = {PYTHON: python_pins.SCHEMA, NPM: npm_pins.SCHEMA}  # Of a package in the lock.


def folder_of(wanted: Wanted, pins: Pins | None, home: Home) -> Path:
    return packages.folder_for(home, _key(wanted, pins))


def folder_of_instructions(pins: Pins, home: Home) -> Path:
    return packages.folder_for(home, (INSTRUCTIONS, pins.digest))


async def provide(wanted: Wanted, pins: Pins | None, home: Home, progress: Progress) -> str:
    async def install(target: Path) -> None:
        if wanted.kind == PYTHON:
            arguments = ["--", *wanted.requires]
            if pins:
                file = await python_pins.requirements_file(pins, target.parent)
                arguments = ["--require-hashes", "--no-deps", "--requirement", file.as_uri()]
            await python.install(target, arguments if wanted.requires else [], wanted.own)
        elif pins:
            npm_pins.write_project(pins, target)
            await npm.run(target, "ci")
            npm.link(target, wanted.own)
        else:
            await npm.install(target, wanted)

    label = ", ".join(wanted.requires) + (AS_LOCKED if pins else "")
    return await packages.provide(home, _key(wanted, pins), label, install, progress)


async def instructions(pins: Pins, home: Home, progress: Progress) -> str:
    """A folder with the files from which a confined step can install these."""

    async def write(target: Path) -> None:
        if pins.kind == PYTHON:
            await python_pins.requirements_file(pins, target)
        else:
            npm_pins.write_project(pins, target)

    return await packages.provide(home, (INSTRUCTIONS, pins.digest), ", ".join(pins.requires), write, progress)


async def resolve(wanted: Wanted, home: Home, progress: Progress) -> Pins:
    """The newest packages that fit. Nothing is built, and no script is run."""
    label, requires = ", ".join(wanted.requires), wanted.requires
    home.packages.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=home.packages) as work, progress(f"Pinning {label}", None):
            pins = await (
                python_pins.resolve(requires) if wanted.kind == PYTHON else npm_pins.resolve(requires, Path(work))
            )
    except (programs.Failed, OSError) as error:
        raise Temporary(f"cannot pin {label:.300}: {describe(error)}.") from None
    for package in pins.packages:  # So that no lock is written that could not be read again.
        documents.check_shape(package, SCHEMAS[pins.kind], f"cannot pin {package['name']}")
    return pins


def _key(wanted: Wanted, pins: Pins | None) -> tuple[object, ...]:
    key = python.cache_key(wanted.requires, wanted.own) if wanted.kind == PYTHON else npm.cache_key(wanted)
    return (*key, pins.digest) if pins else key
