"""Finding plugins, and keeping their tools current.

Scanning and loading are separate:

- A `scan` reads the plugins folder and the stores, and runs nothing. It gives an immutable `snapshot`.
- Each part of a plugin has a `runner`, which loads it and keeps its worker. Its states are in `lifecycle`.

The `catalogue` holds the latest snapshot with its runners. The `finder` looks tools up in it, the `pool` ends workers
that must not go on, and the `watcher` keeps all of that current while nobody is calling.
"""
