"""HTML. Every value is redacted and escaped on its way into a page, and Markdown can bring in no HTML or image."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from lulu import limits
from lulu.common import display
from lulu.permissions import tags
from lulu.remedies import remedy_of
from lulu.web import controls
from lulu.web.controls import address
from lulu.web.site import Site

PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
WEB_LINK = re.compile(r"https?://", re.IGNORECASE)


class Renderer:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._jinja = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=self._shown,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._jinja.globals |= {"site": site, "host": site.host, "link": link}
        self._jinja.tests |= {"tag": tags.is_tag, "web_link": WEB_LINK.match}
        self._jinja.filters |= {
            "counted": display.counted,
            "duration": display.duration,
            "first_few": display.first_few,
            "from_home": display.from_home,
            "local_time": display.local_time,
            "plain": display.plain,
            "short_path": short_path,
            "exact": lambda value: escape(display.encodable(str(value))),  # For what a form sends back.
            "image_address": lambda each: "/attachments/" + "/".join(Path(each["path"]).parts[-2:]),
            "in_full": self._in_full,
            "with_control": self._with_control,
            "as_sent": lambda text: escape(
                display.safe(display.cap(site.host.redactor.known(text), limits.RESULT_CHARS))
            ),
            # These filters redact first, since a secret would not be recognised once the text is cut or changed.
            "arguments": lambda input: display.arguments(site.host.redactor.value(input)),
            "cap": lambda text, limit=limits.RESULT_CHARS: display.cap(site.redact(text), limit),
            "markdown": lambda text: markdown(display.cap(site.redact(text), 4 * limits.RESULT_CHARS)),
            "one_line": lambda text, limit=200: display.one_line(site.redact(text), limit),
        }

    def page(self, name: str, /, **values: Any) -> str:
        return self._jinja.get_template(f"{name}.html").render(values)

    def _in_full(self, text: str) -> Markup:
        """Escape text that the user approves. Only known secrets are hidden, since code can look like a password."""
        return escape(display.safe(self._site.host.redactor.message(text, only_known=True)))

    def _with_control(self, text: str, whole: bool = False) -> Markup:
        """The text, with a link in place of its remedy's command."""
        show = self._in_full if whole else self._capped
        if (remedy := remedy_of(text)) is None:
            return show(text)
        before, _, after = text.rpartition(str(remedy))
        label, target = controls.control_for(remedy)
        return Markup('{}<a href="{}">{}</a>{}').format(show(before), target, show(label), show(after))

    def _capped(self, text: str) -> Markup:
        return escape(display.safe(display.cap(self._site.redact(text), limits.RESULT_CHARS)))

    def _shown(self, value: object) -> object:
        return value if isinstance(value, Markup | int | float) else display.safe(self._site.redact(str(value)))


def link(view: str, /, **query: object) -> Markup:
    return escape(address(view, **query))


def short_path(path: str, among: Sequence[str]) -> str:
    """The shortest end of the path that no other path has."""
    parts = Path(path).parts
    for count in range(1, len(parts)):
        if not any(other != path and Path(other).parts[-count:] == parts[-count:] for other in among):
            return str(Path(*parts[-count:]))
    return path


@functools.lru_cache(256)  # A conversation is drawn again for each piece of an answer.
def markdown(text: str) -> Markup:
    tokens = PARSER.parse(display.safe(text))
    _sanitize(tokens)
    return Markup(display.safe(PARSER.renderer.render(tokens, PARSER.options, {})))


def _sanitize(tokens: Sequence[Token]) -> None:
    for token in tokens:
        href = str(token.attrs.get("href", ""))
        # Drop every attribute but the first number of a numbered list.
        token.attrs = {key: value for key, value in token.attrs.items() if key == "start"}
        if WEB_LINK.match(href):
            token.attrs = {"href": href, "title": href, "target": "_blank", "rel": "noopener noreferrer"}
        if token.type == "image":
            token.type, token.children = "text", None
        if token.type.startswith("heading"):  # The page has the first two levels.
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
        _sanitize(token.children or ())
