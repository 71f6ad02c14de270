from support.python import own_python  # noqa: F401
