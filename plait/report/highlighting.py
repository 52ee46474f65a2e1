"""Code as coloured HTML."""

from functools import cache
from typing import Any

import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String, Text

_COLOURED = (Keyword.Type, Keyword, Name.Function, Name.Decorator, Number, String, Comment)


@cache
def _plainer(kind: Any) -> Any:
    """A span around every name and bracket would make a network's page several times as large."""
    return next((coloured for coloured in _COLOURED if kind in coloured), Text)


def highlighted(code: str, language: str) -> Markup:
    """Pygments escapes the text, and ends each of its spans on the line where it began."""
    tokens = get_lexer_by_name(language, stripnl=False).get_tokens(code)
    return Markup(pygments.format(((_plainer(kind), text) for kind, text in tokens), HtmlFormatter(nowrap=True)))
