"""A kernel as people read it: with the user's names for its arguments, and the user's lines in comments.

The driver is given the same code without those. So one built kernel serves all the lines and arrays that need the
same work, and nothing that a user wrote reaches the driver.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from plait.codegen.sharing import Instance
from plait.ir.node import Source
from plait.ir.program import Buffer
from plait.ir.schedule import Group

_LONGEST_NAME = 80
_LONGEST_COMMENT = 160


class Parameter(NamedTuple):
    name: str
    """What the driver's text calls it."""
    buffer: Buffer
    is_read: bool
    is_written: bool


class Listing(NamedTuple):
    instance: Instance
    group: Group
    parameters: Sequence[Parameter]
    sources: Sequence[Sequence[Source | None]]
    """The user's lines that each statement comes from."""

    def text(self) -> str:
        names, kernel = _names(self.parameters), self.instance.kernel
        body = re.sub(r"\b[xy]\d+\b", lambda word: names.get(word[0], word[0]), kernel.body)
        return replace(kernel, body="\n".join([*self._heading(names), *self._commented(body)])).source

    def _heading(self, names: dict[str, str]) -> Iterator[str]:
        group = self.group
        yield from dict.fromkeys(comment(str(nest.schedule)) for nest in group.nests)
        yield comment(f"Launched as {group.work_groups} x {group.group_size} work-items, with")
        for name, buffer, *_ in self.parameters:
            yield comment(f"  {names[name]}: {buffer.spec}")
        for position, number in enumerate(self.instance.numbers):
            yield comment(f"  n{position} = {number!s}")

    def _commented(self, body: str) -> Iterator[str]:
        """The lines, and above each statement those of the user's that it has not in common with the one before."""
        own, shown = {node.source for node in self.group.components}, list[Source]()
        for number, line in enumerate(body.split("\n")):
            if (statement := self.instance.statements.get(number)) is not None:
                sources = sorted({source for source in self.sources[statement] if source and source in own})
                if not set(sources) <= set(shown):
                    indent, shown = line.removesuffix(line.lstrip()), sources
                    yield from (indent + comment(f"{source}  {source.text}") for source in sources)
            yield line


def comment(text: str) -> str:
    """One line that C ignores. A backslash at its end, as such or as a trigraph, would take the next line with it."""
    text = text if len(text) <= _LONGEST_COMMENT else text[:_LONGEST_COMMENT] + "..."
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return "// " + re.sub(r"\?(?=\?)", "? ", text).rstrip("\\ ")


def _names(parameters: Sequence[Parameter]) -> dict[str, str]:
    """Each ends in how it is used. No keyword, built-in, macro or name of Plait's own ends so."""
    names: dict[str, str] = {}
    for name, buffer, is_read, is_written in parameters:
        stem, use, count = _stem(buffer.name), "in" * is_read + "out" * is_written, 1
        wanted = f"{stem}_{use}"
        while wanted in names.values():
            count += 1
            wanted = f"{stem}_{count}_{use}"
        names[name] = wanted
    return names


def _stem(name: str) -> str:
    """The words of a name in ASCII. An intermediate, such as %7, is `value7`."""
    words = re.findall(r"[A-Za-z0-9]+", "".join(map(_spelled, unicodedata.normalize("NFKD", name))))
    stem = "_".join(words)[:_LONGEST_NAME].rstrip("_")
    return stem if stem[:1].isalpha() else f"value{stem}"


def _spelled(letter: str) -> str:
    if letter.isascii():
        return letter
    if not letter.isalpha():
        return ""
    name = unicodedata.name(letter, "")
    return f" {name.split()[-1].lower()} " if name.startswith("GREEK") else f"u{ord(letter):x}"
