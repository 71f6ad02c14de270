"""Decides whether a call by the model needs the user's approval, and asks for it. `CallPipeline` calls this.

There are two reasons to ask:
1. The tool may change something, as `PluginTool.needs_approval` decides, and no rule covers the call.
2. The model has read text that a stranger may have written, and may be obeying it with a call that can send data out.
   Asking for this reason is called *careful mode*. It is on by default.

A *rule* is an approval that lasts. A *flow* is a rule that lets text from one source be sent through one plugin.
"""

import shlex
from dataclasses import dataclass, replace
from typing import Any, cast

from lulu.calls.context import CallContext
from lulu.calls.questions import Answer, ApprovalRequest, Choice, TextEntry
from lulu.calls.tool import HostTool
from lulu.common.display import listed
from lulu.errors import LuluError
from lulu.permissions import reach, rule_proposal, rules
from lulu.permissions.grants import Grants
from lulu.permissions.reach import TextOrigin, TextSource
from lulu.permissions.rules import Flow, Rule
from lulu.permissions.stored_rules import StoredRule
from lulu.remedies import Action, Remedy, with_remedy

DECLINED = "The user did not approve this call, so it did not run."
UNATTENDED = "This call needs approval, so it did not run: nobody was there to give it, or the question was dismissed."
REFUSING = (Choice.NO, Choice.EXPLAIN, Choice.LATER)
# No permanent flow is offered from these two origins of text, since each covers too much: all conversations that an
# older Lulu stored, and every repository's AGENTS.md.
NO_LASTING_FLOW = (TextOrigin.UNRECORDED, TextOrigin.INSTRUCTIONS)


def approval_dialogue_for(tool: HostTool, context: CallContext, grants: Grants) -> "ApprovalDialogue | None":
    """The dialogue to hold before this call, or None if the call needs no approval."""
    approvals, input = context.caller.approvals, cast("dict[str, Any]", context.input)
    needs_approval = tool.needs_approval and not context.caller.has_asked_user
    if not (needs_approval or (context.untrusted_sources and tool.reach.destinations)):
        return None
    folder = tool.project or grants.folder  # The tool's working folder, from which relative paths in its input start.
    # A revoke clears a plugin's stored rules, and must end those that were given for this conversation too.
    approvals.drop_cleared_rules(grants.epochs())
    known = approvals.rules_for(tool, context.name)
    unapproved = needs_approval and not rules.cover(known, input, tool.input_schema, folder)
    # A rule that pins an argument's value, such as a message's recipient, already says where the data may go.
    pinning = [rule for rule in known if rule.pins_an_argument]
    at_risk = [] if rules.cover(pinning, input, tool.input_schema, folder) else _at_risk(tool, context)
    if unapproved or at_risk:
        return ApprovalDialogue(grants, tool, context, input, folder, unapproved, at_risk)
    return None


def _at_risk(tool: HostTool, context: CallContext) -> list[TextSource]:
    """The sources of text that this call could leak, leaving out those that a flow rule allows."""
    approvals = context.caller.approvals
    if not (tool.reach.destinations and tool.sends_input):
        return []
    sources = {
        source.key: source for source in sorted(context.untrusted_sources) if not approvals.may_flow(source, tool)
    }
    # A tool that only reads from fixed hosts cannot leak its own results, which came from those same hosts.
    if tool.read_only and tool.reach.has_fixed_hosts:
        sources.pop(tool.identity, None)
    return list(sources.values())


@dataclass
class ApprovalDialogue:
    grants: Grants
    tool: HostTool
    context: CallContext
    input: dict[str, Any]
    folder: str
    unapproved: bool
    at_risk: list[TextSource]

    async def run(self) -> str | None:
        """Ask, and record the answer. Returns None if approved, or else why not.

        Call this with the prompter's `question_lock` held, so that the user gets one question at a time.
        """
        # Hide only known secrets. Text that merely looks like a password may be a command, which the user must see.
        shown = self.context.redactor.value(self.input, only_known=True)
        proposed = rule_proposal.propose(self.context.name, shown, self.tool.input_schema, self.folder)
        # The rule is made from the redacted input. If a secret was taken out, it does not match the real call.
        if proposed and not self._covers(proposed):
            proposed = None
        reason = reach.reason(self.at_risk, self.tool.reach.destinations) if self.at_risk else None
        prefilled = str(proposed or f"{self.context.name}()")
        request = ApprovalRequest(self.context.name, self.tool.plugin, shown, reason, prefilled, self._offers(proposed))
        while True:
            answer = await self.context.prompter.ask(request)
            # A program's `approve` callback may answer "always" to any question, since it is not told the choices.
            if answer.choice in REFUSING or answer.choice not in (*request.choices, Choice.ALWAYS):
                return await self._refusal(answer, reason)
            rule = await self._typed_rule(answer.text, prefilled) if answer.choice == Choice.EDIT else proposed
            if rule or answer.choice != Choice.EDIT:
                self._record(answer.choice, rule)
                return None

    def _offers(self, proposed: Rule | None) -> dict[Choice, str]:
        """The choices that also approve later calls, each with its label."""
        offers = {}
        overrides = f", {rules.OVERRIDES_CAREFUL_MODE}" if self.tool.reach.destinations else ""
        if self.unapproved and not self.at_risk:  # If data is at risk, careful mode would still ask after these.
            offers[Choice.CONVERSATION] = "for this conversation"
            offers[Choice.HERE] = "for this project"
        if self.unapproved:
            offers[Choice.ALWAYS] = f"always for this tool{', unless data could leak' if self.at_risk else ''}"
        if proposed:
            scope = "in this project" if rule_proposal.is_about_the_project(proposed) else "always"
            offers[Choice.ARGUMENTS] = f"{scope} for {proposed.conditions}{overrides}"
        if self.input:
            offers[Choice.EDIT] = "edit that rule" if proposed else f"write a rule{overrides}"
        if self.unapproved and self.grants.could_run_unasked(self.tool.reach):
            offers[Choice.UNASKED] = (
                f"run all calls of {self.tool.plugin} unasked in this project, which it cannot leave"
            )
        if self.at_risk:
            others = [source.name for source in self.at_risk if source.identity != self.tool.identity]
            allow = "approve this tool, and let" if self.unapproved else "let"
            route = f"to {self.tool.plugin} from {listed([*others, 'itself'])}"
            offers[Choice.FLOW] = f"for this conversation, {allow} data flow {route}"
            if all(source.origin not in NO_LASTING_FLOW for source in self.at_risk):
                offers[Choice.LASTING_FLOW] = f"always {allow} that data flow"
        return offers

    def _record(self, choice: Choice, argument_rule: Rule | None) -> None:
        """Store the rule that the choice stands for. One for this project holds anywhere below its top folder."""
        identity, whole = self.tool.identity, Rule(self.tool.key)
        match choice:
            case Choice.CONVERSATION:
                self.context.caller.approvals.conversation_rules.append((identity, whole))
            case Choice.HERE:
                self.grants.add_rules(identity, [StoredRule(whole, self.grants.root)])
            case Choice.ALWAYS:
                self.grants.add_rules(identity, [StoredRule(whole)])
            case Choice.ARGUMENTS | Choice.EDIT if argument_rule:
                project = self.grants.root if rule_proposal.is_about_the_project(argument_rule) else None
                self.grants.add_rules(identity, [StoredRule(replace(argument_rule, tool=self.tool.key), project)])
            case Choice.UNASKED:
                self.grants.run_unasked(identity)
            case Choice.FLOW:
                self.context.caller.approvals.conversation_rules += [(identity, rule) for rule in self._flow_rules()]
            case Choice.LASTING_FLOW:
                self.grants.add_rules(identity, map(StoredRule, self._flow_rules()))

    def _flow_rules(self) -> list[Rule | Flow]:
        """The rules that would let the next call like this one run without a question."""
        identity = self.tool.identity
        sources = [source.key for source in self.at_risk if source.identity != identity] or [identity]
        approval = [Rule(self.tool.key)] if self.unapproved else []
        return [*approval, *(Flow(source, identity) for source in sources)]

    async def _refusal(self, answer: Answer, reason: str | None) -> str:
        if answer.choice == Choice.LATER:
            return self._unattended(reason)
        if answer.choice == Choice.EXPLAIN and not answer.text:
            answer = await self.context.prompter.ask(TextEntry("Tell the model why not"))
        return f"{DECLINED} They say: {answer.text}" if answer.text else DECLINED

    def _unattended(self, reason: str | None) -> str:
        """Say that nobody answered, and which rules would have let the call run."""
        message = f"{UNATTENDED} {reason}" if reason else UNATTENDED
        others = [source for source in self.at_risk if source.identity != self.tool.identity] or self.at_risk
        flows = dict.fromkeys(Flow(source.plugin or source.origin, self.tool.plugin) for source in others)
        wanted = [*([self.tool.name] if self.unapproved and not self.tool.hidden else []), *map(str, flows)]
        options = " ".join(f"--allow {shlex.quote(rule)}" for rule in wanted)
        lead = f"The user can allow such calls by starting Lulu with {options}, or at once and for good with"
        return with_remedy(message, Remedy(lead, Action.APPROVE, wanted)) if wanted else message

    async def _typed_rule(self, text: str, prefilled: str) -> Rule | None:
        """Ask until the user types a valid rule that covers this call. Returns None if they give up."""
        question = TextEntry("Rule", prefilled)
        while text := text or (await self.context.prompter.ask(question)).text:
            try:
                return self._checked(rules.parse(text))
            except LuluError as error:
                question, text = replace(question, start=text, error=str(error)), ""
        return None

    def _checked(self, rule: Rule | Flow) -> Rule:
        if not isinstance(rule, Rule) or rule.tool not in (self.context.name, *self.tool.names):
            raise LuluError(f"Write a rule for this tool: {self.context.name}(KEY=PATTERN, ...)")
        rule.check(self.tool.input_schema)
        if not self._covers(rule):
            raise LuluError("That rule does not cover this call. A wildcard never covers a second command, or `..`.")
        return rule

    def _covers(self, rule: Rule) -> bool:
        """Whether the rule covers the call. For a shell line such as `a && b`, other rules may cover some of it."""
        others = self.context.caller.approvals.rules_for(self.tool, self.context.name) if self.unapproved else []
        return rules.cover([rule, *others], self.input, self.tool.input_schema, self.folder)
