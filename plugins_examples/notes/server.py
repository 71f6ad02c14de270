"""An MCP server over stdio, with one tool. It uses no package, so that it runs wherever Python does."""

import json
import re
import sys
from typing import Any

TOOL = {
    "name": "long_sentences",
    "description": "List the sentences of a text that have more than a number of words.",
    "inputSchema": {
        "type": "object",
        "properties": {"text": {"type": "string"}, "words": {"type": "integer", "default": 25}},
        "required": ["text"],
        "additionalProperties": False,
    },
}
GREETING = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "prose", "version": "1.0.0"},
}


def long_sentences(text: str, words: int = 25) -> str:
    sentences = re.split(r"(?<=[.!?])\s+", text)
    return "\n".join(each for each in sentences if len(each.split()) > words) or "No sentence is that long."


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "tools/call":
        return {"result": {"content": [{"type": "text", "text": long_sentences(**params["arguments"])}]}}
    results = {"initialize": GREETING, "tools/list": {"tools": [TOOL]}, "ping": {}}
    return (
        {"result": results[method]} if method in results else {"error": {"code": -32601, "message": "No such method"}}
    )


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:  # Anything else is a notification, which gets no answer.
        reply = answer(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
