"""Say whether `nballoc.njit` would remove the arrays and the objects of a compiled line."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from nballoc.kinds import BufferKind
from nballoc.optimizer.analysis.findings import Finding
from nballoc.optimizer.analysis.placement import LARGEST_FLEXIBLE
from nballoc.optimizer.explain import explain_types
from nballoc.optimizer.explanation import Explanation
from nballoc.optimizer.reasons import Reason
from nballoc.profiling.records import ProfileLine
from nballoc.profiling.twins.compiling import Origin
from nballoc.units import format_bytes

_GONE = (BufferKind.THREAD_LOCAL, BufferKind.CONSTANT)
# These leave the heap under a condition. The one that promises least comes first.
_PROMISES = {
    Reason.UPDATED: "would reuse the block of the array that it replaces, if that is not shared.",
    Reason.APPENDED: "would let it grow in its block, if that is not shared.",
    Reason.CARRIED_OUT: "would reuse its memory from one iteration to the next.",
    Reason.LARGE: "would only reuse its memory in a loop, as it is too large for the stack.",
    Reason.VARIABLE: f"would remove it at sizes up to {format_bytes(LARGEST_FLEXIBLE)}.",
    Reason.ASSIGNED: "would remove it, unless the two sides overlap or differ in shape.",
}
_OF_METHODS = (Reason.UPDATED, Reason.APPENDED)
_STAYING = (Reason.OVERLAP_COPY, Reason.BROADCAST)  # temporary, and yet without a promise
_RETURNS = (Reason.RETURNED, Reason.OBJECT_RETURNED)
_FASTMATH = "For small operands, nballoc.njit(fastmath=True) also removes the call of BLAS."
_RETURNED = "it is returned (a caller compiled with nballoc.njit may remove it)"


class Verdict(NamedTuple):
    text: str
    helps: bool = False


class Verdicts:
    """Compiles a copy of each function that it is asked about, once for each signature."""

    def __init__(self) -> None:
        self.may_compile = True
        self._known: dict[Origin, list[Finding]] = {}

    def of(self, line: ProfileLine, origins: Sequence[Origin]) -> Verdict:
        """A line may have been compiled in several ways. The plain ones and the worst count."""
        plain = [origin for origin in origins if not origin.is_optimized]
        each = [self._on_line(line, origin) for origin in plain or origins]
        verdict = self._judge(line, each, bool(plain))
        if any(found.reason is Reason.LIBRARY_CALL for findings in each for found in findings):
            return Verdict(f"{verdict.text} {_FASTMATH}", verdict.helps)
        return verdict

    def _judge(self, line: ProfileLine, each: list[list[Finding]], plain: bool) -> Verdict:
        findings = [finding for found in each for finding in found]
        if not plain:
            left = _remaining(findings)
            why = f": {_why(left[0])}" if left else ""
            return Verdict(f"It is compiled with nballoc.njit already{why}.")
        if not all(each):
            return Verdict("Whether nballoc.njit would remove it could not be worked out.")
        return _verdict_on(findings, line)

    def _on_line(self, line: ProfileLine, origin: Origin) -> list[Finding]:
        if origin not in self._known and self.may_compile:
            self._known[origin] = _analyse(origin)
        place = line.filename, line.line
        return [found for found in self._known.get(origin, ()) if found[:2] == place]


def _verdict_on(findings: Sequence[Finding], line: ProfileLine) -> Verdict:
    """For all that one line of plain Numba code makes."""
    left = [found for found in _remaining(findings) if not _is_temporary_object(found, line)]
    kept = [found for found in left if found.reason not in _PROMISES]
    if not left:
        return Verdict("nballoc.njit would remove it.", True)
    if not kept:
        reasons = {found.reason for found in left}
        if Reason.VARIABLE in reasons and line.nbytes > line.count * LARGEST_FLEXIBLE:
            reasons.add(Reason.LARGE)
        worst = next(reason for reason in _PROMISES if reason in reasons)
        where = " (for a method, on its caller)" * (worst in _OF_METHODS)
        return Verdict(f"nballoc.njit{where} {_PROMISES[worst]}", worst is not Reason.LARGE)
    why = _RETURNED if kept[0].reason in _RETURNS else _why(kept[0])
    if len(left) < len(findings):
        return Verdict(f"nballoc.njit would remove some of these, but not all: {why}.", True)
    return Verdict(f"nballoc.njit would keep it: {why}.")


def _remaining(findings: Sequence[Finding]) -> list[Finding]:
    return [found for found in findings if found.reason.kind not in _GONE]


def _is_temporary_object(finding: Finding, line: ProfileLine) -> bool:
    """It starts in the frame, so it is no object on the heap, even if it outgrows its room."""
    may_be_array = line.count > 0 and finding.reason in (*_PROMISES, *_STAYING)
    return finding.reason.kind is BufferKind.TEMP and not may_be_array


def _analyse(origin: Origin) -> list[Finding]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return explain_types(origin.dispatcher, origin.argument_types)
    except Exception:  # its globals may be gone by now, and the report must still appear
        return []


def _why(finding: Finding) -> str:
    return Explanation._of("", [finding]).sites[0].reason
