"""The base of every enum whose members are words that users and programs see."""

import enum


class Word(enum.StrEnum):
    """A member is its own word, and prints as one, so a program can treat it as the plain string that it once was."""

    def __repr__(self) -> str:
        return repr(self.value)
