"""The one way out to the network. The host makes every connection, and relays its bytes.

A connection arrives in one of two ways: a worker's broker hands over a `connect` call (see
`lulu.sandboxing.connections`), or the worker asks the `proxy`. Either way, `gateway` checks the host against the
policy, `dialer` connects, and `relay` then checks that the traffic names only allowed hosts.
"""
