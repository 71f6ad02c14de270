"""The hash in the name of a plugin's folders is short, so an author can choose a place that has another plugin's."""

import shutil

import pytest

from support.lab import write

PLACES = "5df0d46e0a5f", "7aedc360e489"  # The SHA-256 of "kit from PLACE" starts with the same 12 digits for both.
NOTE = """
    import pathlib
    with open(file := pathlib.Path(config["dataDir"], "notes"), "a") as notes:
        notes.write(input["text"])
    return file.read_text()
"""


@pytest.mark.slow
async def test_a_plugin_with_the_same_short_hash_gets_folders_of_its_own(lab):
    code, host, seen = lab.tool("note", NOTE).rename(lab.outside / "index.py"), lab.unloaded_host(), []
    for place, text in zip([*PLACES, PLACES[0]], "abc", strict=True):
        write(lab.plugins / place / "lulu-plugin.json", {"name": "kit"})
        shutil.copy(code, lab.plugins / place)
        await host.grant("kit")
        seen.append((await host.call("note", {"text": text})).content)
        shutil.rmtree(lab.plugins / place)
    assert seen == ["a", "b", "ac"]
