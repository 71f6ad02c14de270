"""Names resolve in every program, and only a granted one reaches a real resolver."""

import ipaddress
import json
import os
import socket
import subprocess

import pytest

from support.examples import LASTING_CACHE
from support.lab import clean, needs, sh, write
from support.web import Server

GO = """package main
import ("fmt"; "net"; "os")
func main() {
    connection, failure := net.Dial("tcp", os.Args[1])
    if failure != nil { fmt.Println(failure); os.Exit(1) }
    fmt.Print(connection.RemoteAddr().(*net.TCPAddr).IP)
}"""
MUSL = """#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
int main(int count, char **words) {
    struct addrinfo hints = {.ai_flags = AI_ADDRCONFIG}, *found;
    if (getaddrinfo(words[1], "80", &hints, &found)) return 1;
    printf("%s", inet_ntoa(((struct sockaddr_in *)found->ai_addr)->sin_addr));
}"""
PUBLIC = "93.184.215.14"  # It is only ever looked up, and never dialled.


@pytest.fixture
def asked(monkeypatch):
    """The names that reach the host's resolver, which knows a few."""
    names, real = [], socket.getaddrinfo
    known = {"one.test": PUBLIC, "two.test": PUBLIC, "inner.test": "10.1.2.3"}

    def resolver(name, *arguments, **options):
        names.append(name := os.fsdecode(name))
        return real(known.get(name, "127.0.0.1"), *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    return names


async def test_a_granted_name_gets_its_real_address_unless_another_has_it(lab, asked):
    lab.tool("a", "import socket; return [socket.gethostbyname(name) for name in input['names']]")
    host = lab.unloaded_host()
    await host.grant("a", "network:one.test", "network:two.test:443", "network:inner.test")
    names = ["one.test", "two.test", "inner.test", "other.test"]
    found = json.loads(clean(await host.call("a", {"names": names})))
    assert found[0] == PUBLIC and len(set(found)) == 4 and asked == names[:3]
    assert all(ipaddress.ip_address(address).is_global for address in found)
    await host.grant("a", "private-network")
    assert clean(await host.call("a", {"names": ["inner.test", "localhost"]})) == '["10.1.2.3", "127.0.0.1"]'


@pytest.mark.slow
@needs("go")
@pytest.mark.parametrize("resolver_settings", [[], ["filesystem:read:/etc/resolv.conf"]], ids=["TCP", "UDP"])
async def test_a_go_program_resolves_localhost_and_granted_hosts(lab, asked, resolver_settings):
    environment = {**os.environ, "CGO_ENABLED": "0", "GOCACHE": str(LASTING_CACHE / "go")}
    subprocess.run(["go", "build", write(lab.project / "dial.go", GO)], cwd=lab.project, env=environment, check=True)
    port = lab.enter(Server()).port
    lab.configure(f'[network.connect_to]\n"api.test:{port}" = "127.0.0.1:{port}"')
    lab.shell()
    host = lab.unloaded_host()
    await host.grant("sh", "shell", "filesystem:read:.", *resolver_settings)
    for name in ("api.test", "localhost"):
        assert (await sh(host, f"./dial {name}:{port}")).missing == [f"network:{name}:{port}"]
        await host.grant("sh", f"network:{name}:{port}")
        peer = ipaddress.ip_address(clean(await sh(host, f"./dial {name}:{port}")))
        assert peer.is_global == (name == "api.test")
    assert "api.test" not in asked


@needs("musl-gcc")
async def test_musl_resolves_over_udp(lab, asked):
    subprocess.run(["musl-gcc", "-static", write(lab.project / "a.c", MUSL), "-o", lab.project / "a"], check=True)
    lab.shell()
    host = lab.unloaded_host()
    await host.grant("sh", "shell", "filesystem:read:.", "network:one.test")
    assert clean(await sh(host, "./a one.test")) == PUBLIC
    assert clean(await sh(host, "./a other.test")) != PUBLIC and asked == ["one.test"]


@pytest.mark.slow
@needs("node")
async def test_c_ares_resolves(lab, asked):
    lab.tool("a", "return (await import('dns/promises')).resolve4('one.test')", "js")
    host = lab.unloaded_host()
    await host.grant("a", "network:one.test")
    assert json.loads(clean(await host.call("a"))) == [PUBLIC]


async def test_other_udp_is_refused_with_the_reason(lab, way_in):
    target = lab.enter(socket.socket(type=socket.SOCK_DGRAM))
    target.bind(("127.0.0.1", 0))
    lab.tool("a", f"import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {target.getsockname()})")
    result = await (await lab.host()).call("a")
    assert (result.status, result.missing) == ("denied", []) and "UDP, which no grant allows" in result.content
