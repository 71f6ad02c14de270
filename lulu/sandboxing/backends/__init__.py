"""The ways to confine a process. `base` says what a back end decides; each other module is one back end."""
