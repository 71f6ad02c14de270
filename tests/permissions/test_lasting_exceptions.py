"""An exception that the user has made in a grant stays until they name it."""

import pytest

from support.lab import write

pytestmark = pytest.mark.slow

READ = "return open(input['path']).read()"
PROJECT = "filesystem:write:."


@pytest.mark.parametrize("spelling", ["{}/private", "link"])
async def test_revoking_all_keeps_an_exception_that_the_plugin_requests_in_other_words(lab, spelling):
    key = write(lab.project / "private/key", "private")
    (lab.project / "link").symlink_to("private")
    lab.tool("read", READ, permissions=[PROJECT, f"filesystem:read:{spelling.format(lab.project)}"])
    host = await lab.host()
    await host.grant("read", PROJECT)
    await host.revoke("read", "filesystem:read:private")
    await host.revoke("read")
    await host.grant("read")
    assert not (await host.call("read", {"path": str(key)})).ok


@pytest.mark.parametrize("then", ["grant", "revoke"])
async def test_a_later_answer_about_a_moved_link_does_not_lift_the_exception_for_its_old_target(lab, then):
    key, link = write(lab.project / "private/key", "private"), lab.project / "link"
    link.symlink_to("private")
    lab.tool("read", READ, permissions=[PROJECT, "filesystem:read:link"])
    host = await lab.host()
    await host.grant("read", PROJECT)
    await host.revoke("read", "filesystem:read:link")
    link.unlink(), link.mkdir()
    await (host.grant("read") if then == "grant" else host.revoke("read", "filesystem:read:link"))
    assert (await host.call("read", {"path": str(write(lab.project / "plain", "plain"))})).ok
    assert not (await host.call("read", {"path": str(key)})).ok
    await host.grant("read", "filesystem:read:private")
    assert (await host.call("read", {"path": str(key)})).ok


async def test_a_grant_of_all_does_not_lift_an_exception_that_only_overlaps_its_grant(lab):
    wide, part = "network:*.example.test:443", "network:admin.example.test:443"
    lab.tool("get", "return 1", permissions=[wide, part])
    host = await lab.host()
    await host.grant("get", wide)
    await host.revoke("get", "network:admin.example.test")
    assert await host.grant("get") == [wide]
