"""HTML in which text is escaped unless it was built here, so that a model's names can never become markup."""

import html
import re
from collections.abc import Iterable, Sequence

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --dim: #777; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem; }
body { overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid var(--line); }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; }
th, td { padding: .2rem 1rem .2rem 0; text-align: left; vertical-align: top; border-bottom: 1px solid var(--line); }
th, td:not(:last-child) { overflow-wrap: normal; }
td { white-space: pre-line; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.note { color: var(--dim); }
.passed { color: #2a9150; } .failed { color: #d94545; font-weight: 600; }
svg { width: 100%; height: auto; font-size: 12px; }
svg text { fill: currentColor; }
svg line { stroke: var(--line); }
.roof { fill: none; stroke: currentColor; stroke-width: 2; }
.compute, .kernel { fill: #3b7dd8; } .memory { fill: #e08a1e; } .launch { fill: #9b6bd0; }
.host { fill: #8a8f98; } .tensor { fill: #2f9e8f; }
svg rect, svg circle { stroke: Canvas; stroke-width: .5; fill-opacity: .85; }
svg rect:hover, svg circle:hover { stroke: currentColor; stroke-width: 1.5; }
"""


class Markup(str):
    """Text that is already HTML."""


def printable(text: object) -> str:
    """Without the characters that XML forbids or that could drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "?", str(text))


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """An element. In an attribute's name, a last underscore is dropped and the others become hyphens."""
    settings = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escape(f"{value:.2f}" if isinstance(value, float) else value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{settings}>{''.join(map(_escape, children))}</{name}>")


def _escape(value: object) -> str:
    return value if isinstance(value, Markup) else html.escape(printable(value))


def grid(titles: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[str] = ()) -> Markup:
    """A table. The columns named in `numbers` are set to the right."""

    def line(kind: str, cells: Sequence[object]) -> Markup:
        styles = ["number" if title in numbers else None for title in titles]
        return tag("tr", *(tag(kind, cell, class_=style) for cell, style in zip(cells, styles)))

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", titles) if any(titles) else ""), body), class_="scroll")


def page(title: str, *body: object) -> str:
    """A whole document, which may load nothing and run nothing."""
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    )
    document = tag(
        "html",
        tag("head", head, tag("title", title), tag("style", Markup(_STYLE))),
        tag("body", tag("h1", title), *body),
        lang="en",
    )
    return f"<!doctype html>\n{document}\n"
