"""The host's side of a plugin's process: starting it, answering for it, talking to it and ending it."""
