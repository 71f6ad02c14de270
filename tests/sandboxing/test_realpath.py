"""A resolved path has no link left in it, and is where the kernel would have gone."""

import os
import random
from pathlib import Path

import pytest

from lulu_sandbox.paths import realpath
from support.lab import write
from support.links import mirror

NAMES = ["a", "b", "c", "d", "folder", "missing", ".."]


def has_a_link(path):
    return any(map(os.path.islink, [path, *Path(path).parents]))


@pytest.mark.parametrize("seed", range(5))
def test_any_tangle_of_links_resolves_as_in_the_kernel(tmp_path, seed):
    chance = random.Random(seed)

    def any_path():
        return "/".join(chance.choices(NAMES, k=chance.randint(1, 4)))

    for number in range(20):
        (top := tmp_path / str(number) / "1/2/3/4").joinpath("folder").mkdir(parents=True)
        for name in NAMES[:4]:
            (top / name).symlink_to(any_path()), (top / "folder" / name).symlink_to(any_path())
        for path in (f"{top}/{any_path()}" for _ in range(50)):
            real = realpath(path)
            assert not (os.path.exists(real) and has_a_link(real)), path
            assert not os.path.exists(path) or os.path.samefile(path, real), path


def test_a_link_that_lies_too_deep_to_name_does_not_seem_to_stay_in_its_folder(lab):
    key = write(lab.outside / "key", "private")
    disguised = mirror(lab.project, str(key))
    assert disguised.read_text() == "private" and os.path.realpath(disguised) == str(disguised)
    for path in (disguised, lab.project / "missing/.." / disguised.relative_to(lab.project)):
        assert not realpath(path).startswith(str(lab.project)) and not os.path.exists(realpath(path))


def test_a_long_chain_of_links_leads_nowhere(tmp_path):
    for number in range(1100):
        (tmp_path / str(number)).symlink_to(str(number + 1))
    assert not os.path.exists(realpath(tmp_path / "0"))
