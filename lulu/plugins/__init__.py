"""Finding plugins and keeping their tools current.

A format reads an entry of `plugins/` into a `source`. The `catalogue` holds a `plugin` for each entry, and the
plugin a `runner` for each part that runs. What the runners' workers declare becomes the `index` of tools.
"""
