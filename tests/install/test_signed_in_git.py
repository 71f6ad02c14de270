"""Private repositories, through the system's own git and ssh, against real servers on loopback."""

import asyncio
import base64
import shlex

import asyncssh
import pytest

from lulu import LuluError
from support.bundles import GitServer, bundle, commit, fill, git
from support.lab import needs, write

pytestmark = pytest.mark.slow


async def run_git(process):
    command = await asyncio.create_subprocess_exec(*shlex.split(process.command), stdin=-1, stdout=-1)
    await process.redirect(stdin=command.stdin, stdout=command.stdout)
    status = await command.wait()
    await process.stdout.drain()
    process.exit(status)
    await process.wait_closed()  # Only this awaits what asyncssh has left to do for the redirection.


async def installs_checks_and_updates(installer, url, repository):
    await installer.install(url)
    newest = commit(fill(repository, {"commands/new.md": "New."}))
    assert [each.latest for each in await installer.outdated()] == [newest]
    assert (await installer.update("kit"))[0].added == ["commands/new.md"]


@needs("ssh")
async def test_over_ssh_the_host_must_be_known_and_the_key_accepted(lab, monkeypatch):
    commit(repository := bundle(lab.outside / "kit"))
    host_key, own_key, other_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(3))
    accepted = asyncssh.import_authorized_keys(own_key.export_public_key().decode())
    options = {"server_host_keys": [host_key], "authorized_client_keys": accepted, "encoding": None}
    server = await asyncssh.listen("127.0.0.1", 0, process_factory=run_git, **options)
    lab.later(server.close)
    key, known = lab.root / "key", lab.root / "known_hosts"
    settings = write(lab.root / "ssh_config", f"IdentityFile {key}\nIdentityAgent none\nUserKnownHostsFile {known}\n")
    monkeypatch.setenv("GIT_SSH_COMMAND", f"ssh -F {settings}")
    installer, url = (await lab.host()).installer, f"ssh://git@127.0.0.1:{server.get_port()}{repository}"

    write(key, other_key.export_private_key()).chmod(0o600)
    with pytest.raises(LuluError, match=r"Host key verification failed.* ssh must know the host"):
        await installer.install(url)
    write(known, f"[127.0.0.1]:{server.get_port()} {host_key.export_public_key().decode()}")
    with pytest.raises(LuluError, match=r"Permission denied.* a key that it accepts"):
        await installer.install(url)
    write(key, own_key.export_private_key())
    await installs_checks_and_updates(installer, url, repository)


async def test_over_https_the_credential_helper_signs_in_and_a_wrong_password_is_named(lab, monkeypatch):
    server = lab.enter(GitServer(lab, monkeypatch))
    server.login = "Basic " + base64.b64encode(b"me:the-password").decode()
    commit(repository := bundle(server.root / "kit"))
    git(lab.root, "config", "--global", "credential.helper", f"store --file {lab.root / 'logins'}")
    installer, url = (await lab.host()).installer, f"{server.url}/kit"

    write(lab.root / "logins", server.url.replace("//", "//me:an-old-password@") + "\n")
    with pytest.raises(LuluError, match=r"Authentication failed.* credential helper"):
        await installer.install(url)
    write(lab.root / "logins", server.url.replace("//", "//me:the-password@") + "\n")
    await installs_checks_and_updates(installer, url, repository)
    assert "the-password" not in (lab.plugins / "plugins.json").read_text()
