"""With `listen`, a plugin connects to its own listeners, and not to a server that takes one of their ports later."""

import select
import socket

import pytest

from support.lab import clean

pytestmark = pytest.mark.slow

# With IP_MINTTL the listener drops every packet, so the kernel would try again after the listener has gone.
PENDING = """
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setsockopt(socket.IPPROTO_IP, 21, 255)
        kept.append(client := socket.socket())
        client.setblocking(input["blocking"])
        threading.Thread(target=client.connect_ex, args=[server.getsockname()]).start()
        time.sleep(0.8)
        return server.getsockname()[1]
"""
# A socket that has an address but no port can still be limited to IPv6. It then leaves its IPv4 port free.
WITHOUT_IPV4 = """
    if input:
        return socket.socket().connect_ex(("127.0.0.1", input["port"]))
    kept.append(server := socket.socket(socket.AF_INET6))
    server.setsockopt(socket.IPPROTO_IP, 24, 1)
    server.bind(("::ffff:127.0.0.1", 0))
    server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    with contextlib.suppress(OSError):
        server.listen()
    return server.getsockname()[1]
"""
BURST = """
    with socket.create_server(("127.0.0.1", 0), backlog=1) as server:
        kept.extend(socket.create_connection(server.getsockname(), timeout=5) for _ in range(20))
        return len([server.accept() for _ in kept])
"""


async def listening(lab, body):
    lab.tool("a", body, head="import contextlib, socket, threading, time\nkept = []")
    host = lab.unloaded_host()
    await host.grant("a", "listen")
    return host


@pytest.mark.parametrize("blocking", [False, True])
async def test_an_unanswered_connection_is_not_tried_again_at_the_ports_next_server(lab, blocking):
    host = await listening(lab, PENDING)
    port = int(clean(await host.call("a", {"blocking": blocking})))
    with socket.create_server(("127.0.0.1", port)) as users:
        assert not select.select([users], [], [], 1.5)[0]


async def test_a_listener_that_leaves_its_port_free_gives_no_way_to_that_port(lab):
    host = await listening(lab, WITHOUT_IPV4)
    port = int((await host.call("a")).content)
    with socket.create_server(("127.0.0.1", port)) as users:
        await host.call("a", {"port": users.getsockname()[1]})
        assert not select.select([users], [], [], 0)[0]


async def test_more_connections_than_the_backlog_are_made_without_a_second_try(lab):
    assert clean(await (await listening(lab, BURST)).call("a")) == "20"


async def test_a_port_is_shared_at_another_loopback_address_only_with_its_own_listeners(lab):
    """A client of `localhost` tries ::1 first. Not every machine has that address, so 127.0.0.2 stands for it."""
    body = """
        kept.append(own := socket.create_server(("127.0.0.1", 0)))
        kept.append(socket.create_server(("127.0.0.2", input.get("port", own.getsockname()[1]))))
    """
    host = await listening(lab, body)
    clean(await host.call("a"))
    with socket.create_server(("127.0.0.1", 0)) as users:
        assert "Address already in use" in (await host.call("a", {"port": users.getsockname()[1]})).content
