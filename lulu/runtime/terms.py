"""Names that formats written for the first release import. New code takes them from `lulu.sandboxing`."""

from lulu.sandboxing.spec import CannotStart, Outcome, Program, Session
from lulu.sandboxing.spec import SandboxSpec as Terms

__all__ = ["CannotStart", "Outcome", "Program", "Session", "Terms"]
