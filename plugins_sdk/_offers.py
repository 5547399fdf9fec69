"""A function as a tool, a resource or a prompt: how each is described, and what its result becomes."""

import inspect
import json
import re
import typing
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from plugins_sdk._context import Context
from plugins_sdk._function import Function
from plugins_sdk._results import ArgumentError, Content, Fault, as_block, as_json
from plugins_sdk._schemas import walk
from plugins_sdk._values import Block, File, Image, Json, Message, PromptResult, ToolResult, block_from_mcp

_COMPLETIONS = 100
_JSON_TYPES = {str, int, float, bool, dict, type(None)}  # Not a list, which may hold blocks.
_BLOCK_TYPES = ("text", "image", "audio", "resource", "resource_link")
# The official SDK's and FastMCP's results would go out as plain JSON, even one that stands for an error.
_IN_PLACE_OF = {
    "TextContent": "a str",
    **dict.fromkeys(("Image", "ImageContent"), "plugins_sdk.Image"),
    **dict.fromkeys(("Audio", "AudioContent"), "plugins_sdk.Audio"),
    **dict.fromkeys(("File", "EmbeddedResource", "ResourceContent", "ResourceResult"), "plugins_sdk.File"),
    **dict.fromkeys(("TextResourceContents", "BlobResourceContents", "ReadResourceContents"), "plugins_sdk.File"),
    "ReadResourceResult": "plugins_sdk.File",
    "ResourceLink": "plugins_sdk.Link",
    **dict.fromkeys(("ToolResult", "CallToolResult"), "plugins_sdk.ToolResult, or raise ToolError"),
    **dict.fromkeys(("Message", "UserMessage", "AssistantMessage", "PromptMessage"), "plugins_sdk.Message"),
    **dict.fromkeys(("PromptResult", "GetPromptResult"), "plugins_sdk.PromptResult"),
}


def _refuse_other_sdks(value: Any) -> None:
    for kind in set(map(type, value)) if isinstance(value, list | tuple) else [type(value)]:
        if kind.__name__ in _IN_PLACE_OF and kind.__module__.partition(".")[0] in ("mcp", "mcp_types", "fastmcp"):
            raise Fault(f"the result holds another SDK's {kind.__name__}; return {_IN_PLACE_OF[kind.__name__]}")


class ToolFunction(Function):
    kind = "tool"

    def finish(self, value: Any) -> Any:
        """A JSON value, a block or `Content`."""
        if type(value) in _JSON_TYPES:
            return self.serialized(value)
        _refuse_other_sdks(value)
        if isinstance(value, ToolResult):
            structured = self.serialized(value.value)
            beside = [value.blocks] if isinstance(value.blocks, str | Block) else value.blocks
            _refuse_other_sdks(beside)
            return Content([as_block(structured), *map(as_block, beside)], structured, has_value=True)
        if isinstance(value, Block):
            return value
        value = self.serialized(value)
        if type(value) in (list, tuple) and any(issubclass(kind, Block) for kind in set(map(type, value))):
            return Content(list(map(as_block, value)))
        return value

    def describe(self) -> Json:
        """The tool as a manifest would list it, plus `wrapsResult`, and perhaps `preprocessed` and a `warning`."""
        text, schema = self._documented
        entry: Json = {"name": self.name, "description": text or self.name.replace("_", " "), "inputSchema": schema}
        if "inputSchema" not in self._options and self._preprocessed:
            entry["preprocessed"] = self._preprocessed
        return entry | self._options | self._output_entry()

    def _output_entry(self) -> Json:
        from pydantic import PydanticUserError, TypeAdapter

        from plugins_sdk._annotations import Unresolved, admit_typed_dicts, types_inside
        from plugins_sdk._inlining import for_strict_clients, schema_generator

        returns = self._returns
        has_blocks = (
            typing.get_origin(self._signature.return_annotation) or self._signature.return_annotation
        ) is ToolResult
        entry = {"returns": "content"} if has_blocks else {}
        if any(isinstance(part, type) and issubclass(part, Block) for part in types_inside(returns)):
            return {} if returns is Image else {"returns": "content"}
        if returns in (Any, object):
            return entry
        if Unresolved in types_inside(returns):
            return entry | {"warning": "it has no output schema, because its return type names one that is not known"}
        admit_typed_dicts(returns)
        try:
            generated = TypeAdapter(returns).json_schema(mode="serialization", schema_generator=schema_generator())
            schema = for_strict_clients(generated)
        except PydanticUserError as error:
            reason = error.message.splitlines()[0]
            return entry | {"warning": f"it has no output schema, because its return type has no JSON form: {reason}"}
        if schema.get("type") == "object":
            return entry | {"outputSchema": schema}
        wrapper = {"type": "object", "properties": {"result": schema}, "required": ["result"]}
        return entry | {"outputSchema": wrapper, "wrapsResult": True}


class _TakesText(Function):
    """Its arguments all come as text, and a client may ask for suggestions for them."""

    def complete(self, name: str, typed: str, others: Json) -> Any:
        """The suggestions, or a coroutine that gives them."""
        source = self._options.get("complete", {}).get(name)
        if not callable(source):
            values = self._choices(name) if source is None else map(str, source)
            return [value for value in values if value.lower().startswith(typed.lower())]
        return source(typed, others) if len(inspect.signature(source).parameters) > 1 else source(typed)

    def completes_async(self, name: str) -> bool:
        return inspect.iscoroutinefunction(self._options.get("complete", {}).get(name))

    @staticmethod
    def finish_completion(values: Iterable[object] | None) -> Json:
        texts = [str(value) for value in values or ()]
        return {"values": texts[:_COMPLETIONS], "total": len(texts), "hasMore": len(texts) > _COMPLETIONS}

    def _choices(self, name: str) -> list[str]:
        field = self._documented[1]["properties"].get(name, {})
        options = [option for node in walk(field) for option in node.get("enum", [node.get("const")])]
        options += [True, False] * any(node.get("type") == "boolean" for node in walk(field))
        return [option if isinstance(option, str) else json.dumps(option) for option in options if option is not None]

    def _repaired(self, given: Json, refused: set[str]) -> Json:
        repaired = super()._repaired(given, refused)
        for name in refused & repaired.keys():
            with suppress(ValueError, TypeError):
                repaired[name] = json.loads(repaired[name])
        return repaired

    def _entry(self) -> Json:
        unknown = self._options.get("complete", {}).keys() - {parameter.name for parameter in self._parameters}
        if unknown:
            raise Fault(f"{self.kind} {self.name} has no parameter {min(unknown)} to complete")
        entry = {"name": self.name, "description": self._documented[0] or self.name.replace("_", " ")}
        return entry | {key: value for key, value in self._options.items() if key != "complete"}


class ResourceFunction(_TakesText):
    kind = "resource"

    @property
    def uri(self) -> str:
        if "uri" not in self._options:
            raise Fault(f'resource {self.name} has no URI; mark it with @resource("scheme://path")')
        return str(self._options["uri"])

    def call(self, given: Json, context: Context) -> Any:
        for name, value in given.items():
            # The function may well make a path of it. After a slash, a variable stands for a relative one.
            may_be_absolute = re.search(rf"(^file://|[^/])\{{\+{name}}}", self.uri)
            for text in value if isinstance(value, list) else [value]:
                if ".." in re.split(r"[/\\]", text) or "\0" in text or (text.startswith("/") and not may_be_absolute):
                    raise ArgumentError(f"the {name} in this URI is not allowed, because as a path it leads elsewhere")
        return super().call(given, context)

    def finish(self, value: Any, uri: str) -> Content:
        _refuse_other_sdks(value)
        is_files = isinstance(value, list) and value and all(isinstance(item, File) for item in value)
        return Content([self._as_file(item, uri).as_mcp() for item in (value if is_files else [value])])

    def describe(self) -> Json:
        if wildcard := re.search(r"{(\w+)\*}", self.uri):
            raise Fault(f"resource {self.name} has {wildcard[0]} in its URI; to take slashes, write {{+{wildcard[1]}}}")
        variables = {
            name for names in re.findall(r"{[+#./;?&]?([^}]*)}", self.uri) for name in re.split(r"[,*]", names)
        }
        names = {parameter.name for parameter in self._parameters}
        if unknown := variables - names - {""}:
            raise Fault(f"resource {self.name} has no parameter for the {{{min(unknown)}}} in its URI")
        if missing := set(self._documented[1].get("required", ())) - variables:
            raise Fault(
                f"resource {self.name} has a parameter {min(missing)} that is not in its URI and has no default"
            )
        entry = self._entry()
        if variables:
            entry["uriTemplate"] = entry.pop("uri")
        return entry

    def _as_file(self, value: Any, uri: str) -> File:
        mime_type = self._options.get("mimeType")
        if isinstance(value, File):
            return File(value.data, value.mime_type or mime_type, value.uri if ":" in value.uri else uri)
        if isinstance(value, Block) and hasattr(value, "data"):
            return File(value.data, getattr(value, "mime_type", None), uri)
        if isinstance(value, str):
            return File(value, mime_type or "text/plain", uri)
        if isinstance(value, bytes | bytearray | memoryview):
            return File(bytes(value), mime_type or "application/octet-stream", uri)
        return File(as_json(self.serialized(value)).decode(), mime_type or "application/json", uri)


class PromptFunction(_TakesText):
    kind = "prompt"

    def finish(self, value: Any) -> Content:
        description = None
        if isinstance(value, PromptResult):
            value, description = value.messages, str(value.description)
        _refuse_other_sdks(value)
        value = self.serialized(value)
        items = value if isinstance(value, list | tuple) and not isinstance(value, Message) else [value]
        return Content(list(map(self._as_message, items)), description=description)

    def describe(self) -> Json:
        schema = self._documented[1]
        arguments = [
            {"name": name, "required": name in schema.get("required", ())}
            | ({"description": field["description"]} if "description" in field else {})
            for name, field in schema["properties"].items()
        ]
        return self._entry() | {"arguments": arguments}

    def _as_message(self, item: Any) -> Json:
        if isinstance(item, dict) and item.keys() == {"role", "content"}:
            item = Message(**item)
        content, role = item if isinstance(item, Message) else (item, "user")
        if role not in ("user", "assistant"):
            raise Fault(f"prompt {self.name} gave a message with the role {role!r}; MCP has only user and assistant")
        _refuse_other_sdks(content)
        if isinstance(content, dict) and content.get("type") in _BLOCK_TYPES:
            with suppress(KeyError, TypeError, ValueError):  # Then it is data that only looks like a block.
                content = block_from_mcp(content)
        return as_block(content) | {"role": role}
