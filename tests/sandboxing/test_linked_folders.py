"""A link on the way to a protected path stands for that path alone, and not for all that lies behind it."""

import pytest

from support.lab import clean, sh, with_shell, write
from support.projects import HELLO

pytestmark = pytest.mark.slow


async def test_a_working_copy_under_a_linked_folder_leaves_its_neighbours_writable(lab):
    write(lab.outside / "code/kit/hello.py", HELLO), lab.plugins.mkdir(parents=True)
    (lab.outside / "link").symlink_to("code")
    (lab.plugins / "hello.py").symlink_to(lab.outside / "link/kit/hello.py")
    host = await with_shell(lab, f"filesystem:write:{lab.outside}")
    clean(await sh(host, f"echo a > {lab.outside}/code/notes"))
    for act in ("echo a > code/kit/hello.py", "mv code/kit code/old", "mv code old", "rm link"):
        assert (await sh(host, f"cd {lab.outside}; {act}")).status != "ok", act


async def test_a_linked_folder_of_settings_does_not_uncover_the_credentials_in_it(lab, user_home):
    app = write(lab.outside / "config/app/.env", "Private.").parent
    write(app / "notes", "Plain."), (user_home / ".config").symlink_to(app.parent)
    host = await with_shell(lab, f"filesystem:read:{app}")
    assert clean(await sh(host, f"cat {app}/notes")) == "Plain."
    assert "Private." not in (await sh(host, f"cat {app}/.env")).content


@pytest.mark.parametrize(
    ("name", "text"), [("services/shop.toml", "[hosts]"), ("plugins/plugins.json", '{"plugins": []}')]
)
async def test_a_file_of_settings_that_is_linked_into_a_folder_of_the_home_is_protected(lab, name, text):
    real = write(lab.outside / "dotfiles" / name, text)
    (lab.home / name).parent.mkdir(parents=True), (lab.home / name).symlink_to(real)
    host = await with_shell(lab, f"filesystem:write:{lab.outside}")
    clean(await sh(host, f"echo a > {real.parent}/notes"))
    for act in (f"echo >> {real}", f"mv {real.parent} {real.parent}.old"):
        assert (await sh(host, act)).status != "ok", act
