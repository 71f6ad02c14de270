"""The one way out to the network. The host makes every connection, and relays its bytes.

There are two ways in: a worker's broker hands over its `connect` (see `lulu.sandboxing.connections`), or the worker
asks the `proxy`. Both then call `dial` in `gateway`, which judges the host and reaches it, and then `relay`, which
holds the traffic to the name that was judged.
"""
