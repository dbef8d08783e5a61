"""Names, types and operands, as LLVM 15 and later print them."""

import functools
import re
from typing import NamedTuple

NAME = r'(?:"[^"]*"|[-\w$.]+)'
LOCAL, GLOBAL = re.compile(f"%{NAME}"), re.compile(f"@({NAME})")
CONSTANT = re.compile(rf"@{NAME} = (?:\w+ )*?constant ")  # the start of its definition

# LLVM 15 needs the type of what a pointer points to, and later versions ignore it.
VOID, FLAG, BYTE, INT, WORD, POINTER = "void", "i1", "i8", "i32", "i64", "i8*"
NOTHING = ("null", "undef", "poison", "zeroinitializer")  # the values that point nowhere

_PIECE = re.compile(r'"[^"]*"|[][(){}<>, ]')
_ESCAPE = re.compile(rb"\\([0-9A-F]{2}|\\)")
_BRACKET = re.compile(r'[][(){}<>"]')
_SEQUENCE = re.compile(r"[<[](\d+) x (.*)[]>]")
_SIZES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "half": 2, "float": 4, "double": 8}
_FLAGS = {
    *("volatile", "atomic", "inbounds", "nusw", "nuw", "nsw", "exact", "disjoint", "nneg"),
    *("fast", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc"),
}
_KEYWORDS = {*NOTHING, "true", "false"}


class Operand(NamedTuple):
    type: str
    value: str

    @property
    def integer(self) -> int | None:
        return int(self.value) if self.value.removeprefix("-").isdigit() else None

    @property
    def is_pointer(self) -> bool:
        return self.type == "ptr" or self.type.endswith("*")

    @property
    def is_literal(self) -> bool:
        """Whether it is a constant that names no value and no global."""
        return "%" not in self.value and "@" not in self.value

    def __str__(self) -> str:
        return f"{self.type} {self.value}"


NULL = Operand(POINTER, "null")


def word(number: int) -> Operand:
    return Operand(WORD, str(number))


def flag(is_set: bool) -> Operand:
    return Operand(FLAG, "true" if is_set else "false")


def zeros(nbytes: int) -> Operand:
    return Operand(f"[{nbytes} x i8]", "zeroinitializer")


def bare(value: str) -> str:
    """The name of a value or a global, without its sign and quotes."""
    return value[1:].strip('"')


def unescape(text: str) -> bytes:
    """The bytes for which the text between two quotes stands."""

    def byte(found: re.Match[bytes]) -> bytes:
        return found[1] if found[1] == b"\\" else bytes.fromhex(found[1].decode())

    return _ESCAPE.sub(byte, text.encode())


def split(text: str, separator: str = ",") -> tuple[list[str], int]:
    """The parts between the separators that no bracket encloses, and where the last one ends.

    That is at the first bracket that closes without having been opened, or at the end.
    """
    if not _BRACKET.search(text):
        return [part for each in text.split(separator) if (part := each.strip())], len(text)
    parts, depth, start, end = [], 0, 0, len(text)
    for found in _PIECE.finditer(text):
        depth += (found[0] in "([{<") - (found[0] in ")]}>")
        if depth < 0:
            end = found.start()
            break
        if depth == 0 and found[0] == separator:
            parts.append(text[start : found.start()])
            start = found.end()
    return [part for each in (*parts, text[start:end]) if (part := each.strip())], end


@functools.lru_cache(1 << 12)
def operand_in(text: str) -> Operand:
    """`Operand("ptr", "%x")` for `ptr nonnull align 8 %x`. A part that is missing is empty."""
    words = [each for each in split(text, " ")[0] if each not in _FLAGS]
    if len(words) == 1:
        is_value = words[0][0] in "%@-0123456789" or words[0] in _KEYWORDS
        return Operand("", words[0]) if is_value else Operand(words[0], "")
    count = 2 if words[1].startswith("(") else 1  # the type of a function has a space
    kind, rest = " ".join(words[:count]), words[count:]
    for at, each in enumerate(rest):
        if each.startswith("("):  # a constant expression, such as `splat (i64 1)`
            return Operand(kind, " ".join(rest[at - 1 : at + 1]))
        is_alignment = at > 0 and rest[at - 1] == "align"
        if (each[0] in "%@-0123456789<[{" or each in _KEYWORDS) and not is_alignment:
            return Operand(kind, each)
    return Operand(kind, "")


def size_of(kind: str) -> int | None:
    """The bytes of a number, or of numbers in a row. None for other types, which may have gaps."""
    if not (found := _SEQUENCE.fullmatch(kind)):
        return _SIZES.get(kind)
    count, size = int(found[1]), size_of(found[2])
    is_padded = kind.startswith("<") and count.bit_count() != 1
    return None if size is None or is_padded else count * size


def rough_size_of(kind: str) -> int:
    """The bytes of any type, but for padding. What is not known counts as a word."""
    if found := _SEQUENCE.fullmatch(kind):
        return int(found[1]) * rough_size_of(found[2])
    if kind.endswith(("}", "}>")):
        return sum(map(rough_size_of, split(kind.partition("{")[2])[0]))
    return _SIZES.get(kind, 8)
