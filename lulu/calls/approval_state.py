"""One conversation's approval state: where its text came from, and the rules that last only while it runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from lulu.calls.tool import HostTool
from lulu.permissions.reach import Reach, TextSource
from lulu.permissions.rules import Flow, Rule


@dataclass
class ApprovalState:
    """A conversation shares this state with its subagents. Flow rules name plugins by identity."""

    careful: bool = True
    allowed: Sequence[Rule | Flow] = ()  # The rules from `--allow`, which match a tool by name.
    sources: set[TextSource] = field(default_factory=set)
    # For each plugin's identity, a token that changes when its stored rules are cleared.
    epochs: Mapping[str, str] = field(default_factory=dict)
    conversation_rules: list[tuple[str, Rule | Flow]] = field(default_factory=list)  # Each with a plugin's identity.
    cleared: frozenset[str] = frozenset()  # The plugins that `allowed` no longer applies to.

    def for_new_conversation(self, sources: set[TextSource]) -> "ApprovalState":
        return replace(self, sources=sources, conversation_rules=[])

    def drop_cleared_rules(self, epochs: Mapping[str, str]) -> None:
        """Drop the rules of each plugin whose stored rules have been cleared, here or by another process."""
        ended = {identity for identity, epoch in self.epochs.items() if epochs.get(identity) != epoch}
        self.conversation_rules = [each for each in self.conversation_rules if ended.isdisjoint(_plugins_in(*each))]
        self.cleared |= ended
        self.epochs = epochs

    def note_call(self, tool: HostTool, reach: Reach) -> None:
        """Record the tool as a source of text. Do so before it runs, since errors and progress carry text too."""
        if reach.origin:
            self.sources.add(TextSource(reach.origin, tool.plugin, tool.identity))

    def rules_for(self, tool: HostTool, called_as: str) -> list[Rule]:
        """The rules that apply to this tool: stored ones, those from `--allow` and this conversation's."""
        allowed = [rule for rule in self._allowed_for(tool) if isinstance(rule, Rule)]
        rules = [*tool.own_rules, *(rule for rule in allowed if tool.is_named_by(rule, called_as))]
        if (tool.identity, Rule(tool.key)) in self.conversation_rules:
            rules.append(Rule(tool.key))
        return rules

    def may_flow(self, source: TextSource, tool: HostTool) -> bool:
        """Whether the user lets this source's text be sent to the tool.

        A rule that lets anything flow to a plugin also lets that plugin's own results flow back to it. Otherwise its
        second call would need approval only because of what its first call returned.
        """
        known = (*tool.rules, *(rule for _, rule in self.conversation_rules), *self._allowed_for(tool))
        flows = [rule for rule in known if isinstance(rule, Flow) and rule.target == tool.identity]
        return any(source.key in (flow.source, flow.target) for flow in flows)

    def _allowed_for(self, tool: HostTool) -> list[Rule | Flow]:
        return [rule for rule in self.allowed if self.cleared.isdisjoint(_plugins_in(tool.identity, rule))]


def _plugins_in(identity: str, rule: Rule | Flow) -> list[str]:
    return [identity, rule.source] if isinstance(rule, Flow) else [identity]
