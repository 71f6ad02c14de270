"""A typed function's hints and docstring hold, or else it does not load."""

import textwrap

import pytest

from support.lab import clean

STANDARD = """
import lulu
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, NewType, TypedDict
from uuid import UUID
"""
TYPES = """
from annotated_types import Ge, Gt, Interval, Len, MultipleOf, Predicate, Timezone
@dataclass
class Tree:
    name: str
    children: list["Tree"] = field(default_factory=list)
class Pair(NamedTuple):
    a: int
    b: str = "b"
Id = NewType("Id", int)
"""
# A hint, JSON that becomes this value, and JSON that is refused with these words.
HINTS = [
    ("date", "2030-01-02", "datetime.date(2030, 1, 2)", "2030-13-45", "x: expected a date such as"),
    ("list[datetime | None]", [None], "[None]", [None, "soon"], "x.1: expected a date and time"),
    ("time", "18:30", "datetime.time(18, 30)", "6 pm", "x: expected a time"),
    ("Decimal", "1.10", "Decimal('1.10')", "NaN", "x: expected a decimal number"),
    ("Decimal | None", 0.1, "Decimal('0.1')", "much", "x: expected"),
    ("UUID", "0" * 32, "UUID('00000000-0000-0000-0000-000000000000')", "7", "x: expected a UUID"),
    ("date | str", "soon", "'soon'", 1, "x: expected string"),
    ("list[int] | list[str]", ["1"], "['1']", [None], "x: "),
    ("float | None", 1, "1", "1", "x: expected number or null"),
    ("float | int", 1, "1", "1", "x: expected number or integer"),
    ("tuple[int, str]", [1.0, "a"], "(1, 'a')", [1], "x: "),
    ("dict[int, Id]", {"1": 2}, "{1: 2}", {"one": 2}, "x.one: expected integer"),
    ("Pair", {"a": 1}, "Pair(a=1, b='b')", {}, "x.a: required"),
    (
        "Tree | None",
        {"name": "a", "children": [{"name": "b"}]},
        "Tree(name='a', children=[Tree(name='b', children=[])])",
        {"name": "a", "children": [{"name": 1}]},
        "x.children.0.name: expected string",
    ),
    ("Annotated[int | None, Interval(ge=1, lt=9)]", None, "None", -5, "x: -5 is less than the minimum of 1"),
    ("Annotated[list[int], Len(1, 2)]", [1], "[1]", [], "x: [] should be non-empty"),
    ("Annotated[float, MultipleOf(0.1)]", 0.3, "0.3", 0.35, "x: must be a multiple of 0.1"),
    ("Annotated[Decimal, Gt(0)]", "1", "Decimal('1')", "-1", "x: must be more than 0"),
    ("Annotated[date, Ge(date(2030, 1, 1))]", "2030-01-01", "datetime.date(2030, 1, 1)", "2020-01-01", "at least 2030"),
    ("Annotated[str, Predicate(str.islower)]", "a", "'a'", "A", "x: must pass the test islower"),
    ("Annotated[time, Timezone(None)]", "18:30", "datetime.time(18, 30)", "18:30Z", "x: must have no time zone"),
]


@pytest.mark.slow
async def test_each_hint_gives_its_type_and_a_bad_value_is_invalid_input(lab):
    tools = [f"@lulu.tool\ndef t{at}(x: {row[0]}): return repr(x)\n" for at, row in enumerate(HINTS)]
    lab.save("typed.py", STANDARD + TYPES + "".join(tools))
    host = await lab.host()
    for at, (hint, good, built, bad, said) in enumerate(HINTS):
        assert clean(await host.call(f"t{at}", {"x": good})) == built, hint
        refused = await host.call(f"t{at}", {"x": bad})
        assert refused.status == "invalid_input" and said in refused.content, (hint, refused.content)


@pytest.mark.fresh
async def test_a_plugin_without_pydantic_loads_no_library_for_its_hints_or_results(lab):
    wanted = ("pydantic", "annotated_types", "decimal", "uuid", "numpy", "mcp", "langchain_core", "PIL")
    lab.save("a.py", f"import lulu, sys\n@lulu.tool\ndef a(x: int, /): return {{*sys.modules}} & {{*{wanted}}}")
    assert clean(await (await lab.host()).call("a", {"x": 1})) == "[]"


WITH_PYDANTIC = """
from pydantic import BaseModel, Field, HttpUrl, field_validator

class Address(BaseModel):
    city: str = Field(description="In full.")
    parent: "Address | None" = None

    @field_validator("city")
    def is_known(cls, city):
        if city == "Atlantis":
            raise ValueError("no such city")
        return city.title()

@lulu.tool
def ship(
    to: Address,
    count: Annotated[int, Field(ge=1, description="How many.")],
    on: date | None = None,
    speed: str = Field(default="standard", description="How fast."),
    schema: list[str] = Field(default_factory=list),
    origin: Annotated[HttpUrl | None, "Where from."] = Field(None, alias="from"),
    label: Path = Field("none"),
):
    '''Ship it.

    Args:
        to: Where to.
    '''
    return repr([to, count, on, speed, schema, origin and origin.host, str(label)[0]])

@lulu.tool(input_schema={"type": "object"})
def unconverted(speed: str = Field("standard")):
    return speed
"""


@pytest.mark.parametrize("postponed", ["", "from __future__ import annotations"])
async def test_pydantics_defaults_limits_and_descriptions_hold(lab, postponed):
    lab.save("shop.py", postponed + STANDARD + WITH_PYDANTIC)
    host = await lab.host()
    schema = host.tools[0].input_schema
    assert list(schema["properties"]) == ["to", "count", "on", "speed", "schema", "label", "from"]
    assert schema["required"] == ["to", "count"]
    assert schema["properties"]["count"] == {"type": "integer", "minimum": 1, "description": "How many."}
    assert schema["properties"]["speed"] == {"type": "string", "default": "standard", "description": "How fast."}
    assert [schema["properties"][key]["description"] for key in ("to", "from")] == ["Where to.", "Where from."]
    least = {"to": {"city": "oslo"}, "count": 1}
    built = "[Address(city='Oslo', parent=None), 1, %s]"
    assert clean(await host.call("ship", least)) == built % "None, 'standard', [], None, 'n'"
    more = {**least, "on": "2030-01-02", "schema": ["a"], "from": "https://a.test", "label": "~/x"}
    assert clean(await host.call("ship", more)) == built % "datetime.date(2030, 1, 2), 'standard', ['a'], 'a.test', '/'"
    for wrong, said in [
        ({"count": -5}, "count: -5 is less than the minimum"),
        ({"to": {"city": "Atlantis"}}, "to.city: Value error, no such city"),
        ({"from": "nowhere"}, "from: Input should be a valid URL"),
    ]:
        result = await host.call("ship", {**least, **wrong})
        assert result.status == "invalid_input" and said in result.content
    assert clean(await host.call("unconverted")) == "standard"


@pytest.mark.parametrize(
    ("head", "parameter", "said"),
    [
        ("import pydantic, socket", "x: socket.socket", "pydantic cannot read the hint of x"),
        ("from pydantic.v1 import Field", "x: int = Field(1)", "only pydantic 2 can read the hint of x"),
        ("import annotated_types as at\nclass Odd(at.BaseMetadata): pass", "x: Annotated[int, Odd()]", "cannot check"),
    ],
)
async def test_what_cannot_be_honoured_fails_the_load(lab, head, parameter, said):
    lab.save("a.py", f"{STANDARD}{head}\n@lulu.tool\ndef f({parameter}): pass")
    assert said in (await lab.host()).plugin("a").problem


DOCSTRINGS = {
    "google": (
        """
        Args:
            amount (int): In
                cents.

            note:
                For the payee.

        """,
        "Returns:\n    The receipt.\n\nWarning: never call this twice.",
    ),
    "numpy": (
        """
        Parameters
        ----------
        amount : int
            In
            cents.
        note : str, optional
            For the payee.

        """,
        "Returns\n-------\nstr\n    The receipt.\n\nWarnings\n--------\nNever call this twice.",
    ),
    "sphinx": (
        """
        :param int amount: In
            cents.
        :param note: For the payee.
        :type note: str
        """,
        ":returns: The receipt.\n\n.. warning:: Never call this twice.",
    ),
    "unindented": ("\nArgs:\n- amount: In cents.\n- note: For the payee.\n\n", "Warning: never call this twice."),
}


async def test_all_of_a_docstring_reaches_the_model(lab):
    code = "import lulu\n"
    for style, (parameters, rest) in DOCSTRINGS.items():
        docstring = textwrap.indent(f"Pay.\n{textwrap.dedent(parameters)}{rest}", "    ").strip()
        code += f'@lulu.tool\ndef {style}(amount: int, note: str = ""):\n    """{docstring}\n    """\n'
    lab.save("pay.py", code)
    tools = {tool.name: tool for tool in (await lab.host()).tools}
    for style, (_, rest) in DOCSTRINGS.items():
        assert tools[style].description == f"Pay.\n\n{rest}"
        fields = tools[style].input_schema["properties"].values()
        assert [field["description"] for field in fields] == ["In cents.", "For the payee."], style


async def test_text_that_the_schema_does_not_hold_stays_in_the_description(lab):
    docstring = "Pay.\n\nArgs:\n    a: Second.\n    b: Moved.\n    config: Unseen.\n    **more: Anything."
    lab.save("a.py", f'{STANDARD}@lulu.tool\ndef f(a: Annotated[int, "First."], b, config, **more): {docstring!r}')
    (tool,) = (await lab.host()).tools
    assert tool.description == "Pay.\n\nArgs:\n    a: Second.\n    **more: Anything."
