"""The path under which the first release's formats import the sandbox's types."""
