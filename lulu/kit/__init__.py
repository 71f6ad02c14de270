"""Help with writing plugins, for people and for the model: starting one, checking one, and proposing one."""
