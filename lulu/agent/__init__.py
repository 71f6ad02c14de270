"""A conversation between a user and a model that has the host's tools."""
