"""All that runs outside the host, with the few helpers that the host shares.

    host ── template ── keeper ── worker ── (programs, under `shell`)

`template` forks a `keeper` for each worker; the keeper forks the worker and later ends its whole tree.
`launch` confines the worker (`kernel`), and only then runs the plugin: Python in `worker`, behind the
`gate`; JavaScript in `node/`.

This package imports only the standard library and pluggy, and never the host.
"""
