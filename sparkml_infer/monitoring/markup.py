"""HTML that is built as a tree, so that no name or message is ever read as markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, tostring

#: Without these classes, notebooks typeset whatever stands between two dollar signs.
NOT_MATHS = "tex2jax_ignore mathjax_ignore"


def tag(name: str, /, *content: Element | str, **attributes: object) -> Element:
    """Make an element.

    In an attribute's name, `_` stands for `-`, or ends a keyword as in `class_`.
    """
    html_attributes = {
        key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()
    }
    element = Element(name, html_attributes)
    for item in content:
        if isinstance(item, Element):
            element.append(item)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + item
        else:
            element.text = (element.text or "") + item
    return element


def table(header: Sequence[str], rows: Iterable[Sequence[Element | str]]) -> Element:
    head = tag("thead", tag("tr", *(tag("th", title) for title in header)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body), class_="scrolls")


def as_html(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")
