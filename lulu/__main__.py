"""The `lulu` command starts here, so that it imports nothing else from a folder that it does not trust."""

from lulu.common import boundary


def main() -> None:
    boundary.restrict_imports()
    from lulu import cli

    cli.main()


if __name__ == "__main__":
    main()
