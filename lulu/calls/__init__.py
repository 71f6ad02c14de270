"""One call to a tool, from its look-up to its entry in the log. Start at `pipeline`."""
