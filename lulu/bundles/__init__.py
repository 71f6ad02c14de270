"""LemonLime bundles, which have Claude Code's layout: reading them, running their servers, and exporting them."""
