"""A shortcut for the plainest JSON Schemas. It can only say "surely valid"; all else is left to jsonschema.

jsonschema takes a fifth of the time of a warm call, and importing it takes a sixth of a whole command.
"""

from typing import Any

TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}
ANY_TYPE = {kind for kinds in TYPES.values() for kind in kinds}
UNDERSTOOD = {"type", "properties", "required", "additionalProperties", "items", "title", "description", "default"}


def is_surely_valid(value: Any, schema: Any) -> bool:
    if type(schema) is not dict or not schema.keys() <= UNDERSTOOD:
        return schema is True
    kinds = TYPES.get(str(schema["type"]), ()) if "type" in schema else ANY_TYPE
    if type(value) not in kinds:
        return False
    if type(value) is dict:
        fields, other = schema.get("properties", {}), schema.get("additionalProperties", True)
        has_required = value.keys() >= set(schema.get("required", ()))
        return has_required and all(is_surely_valid(each, fields.get(key, other)) for key, each in value.items())
    return type(value) is not list or all(is_surely_valid(each, schema.get("items", True)) for each in value)
