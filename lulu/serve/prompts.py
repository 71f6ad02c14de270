"""Serves MCP servers' prompts, and bundles' commands and skills, each under the name of its slash command."""

import shlex
from dataclasses import replace
from typing import Any

from mcp import MCPError, types

from lulu.errors import LuluError
from lulu.plugins.prompts import Prompt
from lulu.plugins.tools import server_methods as methods
from lulu.plugins.tools.servers import ServerPrompt
from lulu.serve.exchange import ClientExchange
from lulu.serve.resources import ServedResources
from lulu.serve.scope import ServedScope

ALL_ARGUMENTS = "arguments"  # The single parameter of a command that declares no named arguments.


def by_name(scope: ServedScope) -> dict[str, Prompt]:
    servers = [server for server in scope.servers if scope.selection.has_all_of(server.plugin, server.name)]
    if scope.sole_server is not None:
        return {prompt.declared["name"]: prompt for server in servers for prompt in server.prompts}
    givers = {server.name for server in servers}
    commands = scope.host.commands.items()
    return {name: each for name, each in commands if each.plugin in givers or scope.selection.has_all_of(each.plugin)}


def listed(scope: ServedScope) -> list[types.Prompt]:
    return [types.Prompt.model_validate({**_declared(prompt), "name": name}) for name, prompt in by_name(scope).items()]


async def find(scope: ServedScope, name: str) -> Prompt:
    await scope.load()
    if (prompt := by_name(scope).get(name)) is None:
        raise MCPError(types.INVALID_PARAMS, f"No prompt is named {name:.200}.")
    return prompt


async def get(
    scope: ServedScope, resources: ServedResources, params: types.GetPromptRequestParams, exchange: ClientExchange
) -> dict[str, Any]:
    prompt, given = await find(scope, params.name), params.arguments or {}
    if isinstance(prompt, ServerPrompt):
        request = {"name": prompt.declared["name"], "arguments": given}
        result = await scope.request(prompt.server, methods.GET_PROMPT, request, exchange)
        for message in result["messages"]:
            message["content"] = await resources.from_server(prompt.server, message["content"], exchange.peer)
        return result
    words = [given.get(name, "") for name in prompt.argument_names]
    while words and not words[-1]:
        words.pop()
    # Some agents let their model fetch a prompt, so careful mode asks about its inline shell, through this request.
    caller = replace(exchange.caller, prompter=exchange)
    try:
        text = await scope.host.expand(prompt, shlex.join(words) or given.get(ALL_ARGUMENTS, ""), caller)
    except LuluError as error:
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None
    return {"messages": [{"role": "user", "content": {"type": "text", "text": scope.host.redactor.known(text)}}]}


def _declared(prompt: Prompt) -> dict[str, Any]:
    if isinstance(prompt, ServerPrompt):
        return prompt.declared
    named = [{"name": name} for name in prompt.argument_names]
    hint = prompt.text("argument-hint") or "What follows the command's name."
    return {
        "description": prompt.text("description"),
        "arguments": named or [{"name": ALL_ARGUMENTS, "description": hint}],
    }
