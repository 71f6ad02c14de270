"""Tools' JSON Schemas: checking them, checking input against them, and adapting them for providers."""
