"""Which tools the model is sent."""

import json

from lulu.host import ToolHost
from lulu.models.adapt import adapt_tool
from lulu.models.protocol import Model, ToolSchema
from lulu.plugins.tool import Tool


class Offer:
    def __init__(self, host: ToolHost) -> None:
        self.names: dict[str, str] = {}  # From the name that was sent to the tool's own.
        self._host = host
        self._sent: dict[str, Tool] = {}
        self._rejected: set[tuple[str, str, str]] = set()

    def schemas(self, model: Model) -> list[ToolSchema]:
        tools = [tool for tool in self._host.tools if not self._rejected or _key(tool, model) not in self._rejected]
        schemas = [adapt_tool(tool.name, tool.description, tool.input_schema) for tool in tools[: model.max_tools]]
        self._sent = {schema.name: tool for schema, tool in zip(schemas, tools, strict=False)}
        self.names |= {sent: tool.name for sent, tool in self._sent.items()}
        return schemas

    def set_aside(self, sent: str, model: Model) -> str:
        """Until its schema changes, or the provider does."""
        self._rejected.add(_key(self._sent[sent], model))
        return self._sent[sent].name


def _key(tool: Tool, model: Model) -> tuple[str, str, str]:
    return model.provider, tool.name, json.dumps(tool.input_schema)
