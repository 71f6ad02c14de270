"""Models: one small `protocol`, and a module for each provider behind it. SDKs are imported only when used."""
