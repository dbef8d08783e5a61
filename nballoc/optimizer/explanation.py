"""What became of each array of a function, in the user's terms."""

import itertools
import linecache
import os
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from nballoc.kinds import BufferKind
from nballoc.optimizer.analysis.findings import Finding
from nballoc.optimizer.reasons import Why
from nballoc.units import format_bytes

_OFF_HEAP = (BufferKind.THREAD_LOCAL, BufferKind.CONSTANT)
_BEST_FIRST = (*_OFF_HEAP, BufferKind.TEMP, BufferKind.LIVE_OUT)


@dataclass(frozen=True)
class Site:
    """A place in the user's source that makes an array. One line can have several."""

    filename: str
    line: int
    kind: BufferKind
    reason: str


def _site(finding: Finding) -> Site:
    where = f"line {finding.detail}" if finding.detail else "a function that it is passed to"
    reason = finding.reason.text.format(nbytes=format_bytes(finding.detail), where=where)
    if finding.why is not Why.NONE:
        culprit = f"line {finding.culprit}" if finding.culprit else "another line"
        reason += f". It is not fused, because {finding.why.value.format(where=culprit)}"
    return Site(finding.filename, finding.line, finding.reason.kind, reason)


class Explanation:
    """What `explain` gives. Print it, or show it in a notebook."""

    _name: str
    sites: tuple[Site, ...]
    """In the order of files and lines."""

    @classmethod
    def _of(cls, name: str, findings: Iterable[Finding]) -> Self:
        explanation, sites = cls(), dict.fromkeys(map(_site, findings))
        explanation._name = name
        explanation.sites = tuple(
            sorted(sites, key=lambda s: (s.filename, s.line, _BEST_FIRST.index(s.kind)))
        )
        return explanation

    def _summary(self) -> str:
        counts = ((kind, sum(site.kind is kind for site in self.sites)) for kind in _BEST_FIRST)
        return (
            ", ".join(f"{count} {kind.name}" for kind, count in counts if count) or "makes no array"
        )

    def _on_heap(self) -> str:
        return _listing(site for site in self.sites if site.kind not in _OFF_HEAP)

    def __str__(self) -> str:
        return f"{self._name}: {self._summary()}\n\n{_listing(self.sites)}".strip()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from nballoc.display import markup

        rows = [
            (
                f"{os.path.basename(s.filename)}:{s.line}",
                _source(s.filename, s.line),
                s.kind.name,
                s.reason,
            )
            for s in self.sites
        ]
        listing = markup.table(("line", "source", "array", "why"), rows, code_column=1)
        return markup.card(
            "Explanation", self._name, {}, markup.note(self._summary()), listing if rows else ""
        )


def _source(filename: str, line: int) -> str:
    return linecache.getline(filename, line).strip()


def _listing(sites: Iterable[Site]) -> str:
    paragraphs = []
    for (filename, line), own in itertools.groupby(sites, lambda site: (site.filename, site.line)):
        name = filename if filename.isprintable() else repr(filename)
        lines = [f"{name}:{line}: {_source(filename, line)}".rstrip()]
        for site in own:
            label = f"    {site.kind.name:13}"
            lines.append(
                textwrap.fill(
                    site.reason, 100, initial_indent=label, subsequent_indent=" " * len(label)
                )
            )
        paragraphs.append("\n".join(lines))
    return "\n".join(paragraphs)
