"""The names that formats written for the first release import. New code takes them from where they are defined."""

from lulu.calls.results import CannotStart, Outcome
from lulu.sandboxing.released import Session
from lulu.sandboxing.spec import Program
from lulu.sandboxing.spec import SandboxSpec as Terms

__all__ = ["CannotStart", "Outcome", "Program", "Session", "Terms"]
