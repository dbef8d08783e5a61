"""Valid CSV files read right in every dialect, and damaged ones fail only as documented."""

import codecs
import collections
import gzip
import random
import re
import warnings
from dataclasses import dataclass

import pytest

from nballoc import AllocationError, Allocator, Lifetimes, Pool, plan, replay

from ..support import MIB

pytestmark = pytest.mark.slow

COLUMNS = ("lower", "upper", "size", "alignment", "offset")
TITLES = {"id": ("id", "buffer", "Buffer ID"), "lower": ("lower", "start", "begin")}
ENCODINGS = {
    "utf-8": (b"", codecs.BOM_UTF8),
    "utf-16-le": (b"", codecs.BOM_UTF16_LE),
    "utf-16-be": (b"", codecs.BOM_UTF16_BE),
    "utf-32-le": (codecs.BOM_UTF32_LE,),
    "utf-32-be": (codecs.BOM_UTF32_BE,),
    "cp1252": (b"",),
}
NAMES = ("t", "conv/w:0 ", "é€ ", 'a,b;"c"|\t', "two\nlines", "x\r", "#", "o'", "=1+", "-", "@")
EDGES = [sign * 2**bits + step for sign in (1, -1) for bits in (0, 31, 53, 59, 60, 61, 62, 63, 64)
         for step in (-4096, -1, 0, 1)]  # fmt: skip
ODD_CELLS = (
    *("", " ", "'", "''", "' '", '"', '""', '"\r"', "\0", "\x1a", "\x1c", "\x85", "\ufeff", "=A1"),
    *("nan", "inf", "1e3", "1e999", "1e-999", "0e9", "-0", "+", "0x10", "1_0", "1.", "1,000", "²"),
    *("٣", "1.000,00", "1 000", "9" * 70, "Total", "id", "end", "size", "gaps", "offset"),
    *("1-2", "1-2\t3-4", '"1-2\r3-4"', "-3--2", "1-2@3:4", "1-2@", "3-Feb", f"0-{2**63 - 1}"),
)
LONG_CELLS = ("=" * 100_000, "=" * 2**17, "x" * (2**17 + 1), "9-9 " * 32_000)
ODD_BYTES = (
    *(bytes([each]) for each in b"\0\t\n\r\x1a \"',;|-+.e019\x81\xa0\xd8\xff"),
    *(b"\r\n", b'""', b"\x1f\x8b", b"PK\x03\x04", codecs.BOM_UTF8, codecs.BOM_UTF16_LE),
)
CAUSES = (
    "found no header|missing column|both give|under a header|not valid CSV|not valid utf"
    "|is empty|not a whole number|is ambiguous|may have been rounded|overflow|too long|more than"
    "|neither the form|is negative|is below lower|not positive|not a multiple|duplicate id|pinned"
)
FILE_CAUSES = "gzip file is damaged|too large|a workbook"


@dataclass
class Sample:
    """The cells of a valid file, header first, and the values that they stand for."""

    cells: list[list[str]]
    values: dict[str, list]


def random_values(rng):
    count, tick = rng.randrange(9), rng.choice([1, 1, 1000, 2**59])
    lower = [rng.randrange(-4, 8) * tick for _ in range(count)]
    largest = rng.choice([9, 9, MIB, 2**56])
    alignments = rng.choice([[1], [1, 2, 3, 64], [1, 2**40, 2**55 - 1]])
    values = {
        "id": [f"{rng.choice(NAMES)}{row}" for row in range(count)],
        "lower": lower,
        "upper": [each + rng.randrange(6) * tick for each in lower],
        "size": [rng.randrange(largest) for _ in lower],
        "alignment": [rng.choice(alignments) for _ in lower],
        "offset": [-1] * count,
    }
    top = 0
    for row in rng.sample(range(count), rng.choice([0, count // 2])):
        values["offset"][row] = top = top + -top % values["alignment"][row]
        top += values["size"][row]
    return values


def spelled(rng, number):
    forms = ["{}", "{}", "{}", "{:+}", "{}.0", "{},00", " {} ", "{}e0", "{}0E-1"]
    if abs(number) >= 10**6:
        return f"{number:,}".replace(",", rng.choice(["", ",", ".", "'", " ", "\u00a0"]))
    return rng.choice(forms).format(number)


def random_sample(rng):
    values, columns = random_values(rng), []
    is_inclusive = rng.random() < 0.3
    for name, column in values.items():
        title, default = rng.choice(TITLES.get(name, [name])), {"alignment": 1, "offset": -1}
        if name == "upper" and is_inclusive:
            title, column = "end", [each - 1 for each in column]
        if name in default and set(column) <= {default[name]} and rng.random() < 0.5:
            continue
        if name != "id":
            column = ["" if each == default.get(name) else spelled(rng, each) for each in column]
        columns.append([rng.choice([title, title.upper(), f" {title} "]), *column])
    for title, cells in {"gaps": ["", "1-2", "1-2 3-4@0:8"], "note": NAMES}.items():
        if rng.random() < 0.3:
            columns.append([title, *(rng.choice(cells) for _ in values["id"])])
    rng.shuffle(columns)
    return Sample([list(row) for row in zip(*columns, strict=True)], values)


def saved(rng, cells, verbatim=()):
    """The bytes of a file in a random dialect. A cell in `verbatim` is never quoted."""
    delimiter, ending = rng.choice(",,;\t|"), rng.choice(["\n", "\r\n", "\r"])
    quotes_all = rng.random() < 0.2

    def written(cell):
        is_quoted = quotes_all or any(each in cell for each in f'{delimiter}"\r\n')
        return '"' + cell.replace('"', '""') + '"' if is_quoted and cell not in verbatim else cell

    lines = rng.choice([[], [], [f"sep={delimiter}"], ["Buffers; by size, all", ""]])
    for row in cells:
        lines += [delimiter.join(map(written, row))] + [delimiter * 2] * (rng.random() < 0.1)
    encoding = rng.choice(["utf-8"] * 4 + list(ENCODINGS))
    text = ending.join(lines) + rng.choice(["", ending, ending * 2])
    return rng.choice(ENCODINGS[encoding]) + text.encode(encoding, "replace")


def packed(rng, data):
    """As gzip, of one member or two."""
    cut = rng.choice([0, rng.randint(0, len(data))])
    parts = [data[:cut], data[cut:]] if cut else [data]
    return b"".join(gzip.compress(part, rng.choice([0, 1, 9]), mtime=0) for part in parts)


def maybe_packed(rng, data):
    return packed(rng, data) if rng.random() < 0.15 else data


def damaged_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 6])):
        at = rng.randint(0, len(data))
        match rng.randrange(6):
            case 0 if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
            case 1:
                del data[at : at + rng.choice([1, 2, 9, len(data)])]
            case 2:
                data[at:at] = data[rng.randint(0, at) :][: rng.randrange(40)]
            case 3:
                data[at:at] = rng.randbytes(rng.randrange(1, 4))
            case _:
                data[at : at + rng.randrange(2)] = rng.choice(ODD_BYTES)
    return bytes(data)


def damage_cells(rng, cells):
    for _ in range(rng.choice([1, 1, 2, 4])):
        row = rng.choice(cells[1:] if cells[1:] and rng.random() < 0.9 else cells)
        at = rng.randrange(len(row) or 1)
        match rng.randrange(10):
            case 0:
                cells.insert(rng.randint(0, len(cells)), row.copy())
            case 1:
                del row[at : at + rng.choice([1, 9])]
            case 2:
                row.insert(at, rng.choice(ODD_CELLS))
            case 3:
                row[at : at + 1] = rng.choice(cells)[at : at + 1]
            case 4 | 5 | 6:
                row[at : at + 1] = [rng.choice(LONG_CELLS if rng.random() < 0.02 else ODD_CELLS)]
            case _:
                row[at : at + 1] = [str(rng.choice(EDGES))]


def values_of(lifetimes):
    return {"id": lifetimes.ids} | {name: getattr(lifetimes, name).tolist() for name in COLUMNS}


class Trial:
    """Reads files, and holds whatever is accepted to every promise."""

    def __init__(self, folder):
        self.folder, self.outcomes = folder, collections.Counter()
        self.allocators = [Allocator(limit=64 * MIB), Pool(limit=64 * MIB)]

    def read(self, path, **options):
        with warnings.catch_warnings(record=True, action="always") as caught:
            lifetimes = Lifetimes.read_csv(path, **options)
        pattern = rf"{re.escape(str(path))}(: the gaps column|, line \d+: this looks like a total)"
        for each in caught:
            assert each.category is UserWarning
            assert re.match(pattern, str(each.message))
        return lifetimes

    def run(self, rng, data):
        """The values in the file, or None if it is refused. A failure leaves it in `folder`."""
        path = self.folder / rng.choice(["in.csv", "in.csv.gz"])
        path.write_bytes(data)
        try:
            lifetimes = self.read(path, **rng.choice([{}, {}, {"max_bytes": 2**63 - 1}]))
        except ValueError as error:
            self.check_refusal(path, error)
            return None
        self.outcomes["accepted"] += 1
        self.check_round_trip(lifetimes, rng.choice([".csv", ".csv.gz"]))
        self.check_uses(lifetimes, rng.choice(self.allocators))
        return values_of(lifetimes)

    def check_refusal(self, path, error):
        assert type(error) is ValueError
        pattern = rf"{re.escape(str(path))}(?:, line [1-9]\d*: .*?({CAUSES})|: .*?({FILE_CAUSES}))"
        found = re.match(pattern, str(error))
        assert found, error
        self.outcomes[found[1] or found[2]] += 1

    def check_round_trip(self, lifetimes, suffix):
        first, second = self.folder / f"first{suffix}", self.folder / f"second{suffix}"
        lifetimes.to_csv(first)
        again = self.read(first)
        again.to_csv(second)
        assert values_of(again) == values_of(lifetimes)
        assert second.read_bytes() == first.read_bytes()

    def check_uses(self, lifetimes, allocator):
        rows = list(zip(*(values_of(lifetimes)[name] for name in COLUMNS[:3]), strict=True))
        live = (sum(size for a, b, size in rows if a <= time < b) for time, _, _ in rows)
        assert lifetimes.lower_bound == max(live, default=0)
        result = plan(lifetimes, timeout=0)
        result.validate()
        assert result.peak >= lifetimes.lower_bound
        result.to_csv(self.folder / "plan.csv")
        assert self.read(self.folder / "plan.csv").offset.tolist() == result.offsets.tolist()
        try:
            assert replay(lifetimes, allocator).peak >= lifetimes.lower_bound
        except AllocationError:
            assert sum(size for _, _, size in rows) > allocator.limit // 2
        assert allocator.stats().allocation_count == 0


@pytest.fixture
def trial(tmp_path):
    trial = Trial(tmp_path)
    yield trial
    print(dict(trial.outcomes.most_common()))
    for allocator in trial.allocators:
        allocator.check()
        allocator.close()


@pytest.fixture
def rng(request, seed):
    return random.Random(f"{request.node.name} {seed}")


def test_valid_files_read_right_in_every_dialect(trial, rng, effort):
    for _ in range(effort(100, 1500)):
        sample = random_sample(rng)
        assert trial.run(rng, maybe_packed(rng, saved(rng, sample.cells))) == sample.values


def test_numbers_at_the_limits(trial, rng, effort):
    large = [each for each in EDGES if 0 < each <= 2**61]
    for _ in range(effort(200, 4000)):
        cells = [["id", *COLUMNS]]
        for row in range(rng.randrange(1, 7)):
            alignment = rng.choice([1, 1, rng.choice(large)])
            life = sorted(min(max(rng.choice(EDGES), -(2**63)), 2**63 - 1) for _ in range(2))
            pin = rng.choice([-1, 0, rng.choice(large) // alignment * alignment])
            cells.append([str(each) for each in (row, *life, rng.choice(large), alignment, pin)])
        trial.run(rng, saved(rng, cells))
    assert trial.outcomes["accepted"] > 15


def test_damaged_cells(trial, rng, effort):
    for _ in range(effort(400, 10_000)):
        cells = random_sample(rng).cells
        damage_cells(rng, cells)
        trial.run(rng, maybe_packed(rng, saved(rng, cells, rng.choice([(), ODD_CELLS]))))
    assert trial.outcomes["accepted"] > 15


def test_damaged_bytes(trial, rng, effort):
    for _ in range(effort(400, 10_000)):
        trial.run(rng, maybe_packed(rng, damaged_bytes(rng, saved(rng, random_sample(rng).cells))))
    assert trial.outcomes["accepted"] > 15


def test_damaged_gzip_is_refused_or_reads_right(trial, rng, effort):
    for _ in range(effort(200, 5000)):
        sample = random_sample(rng)
        whole = gzip.compress(saved(rng, sample.cells), rng.choice([1, 9]), mtime=0)
        data = whole[:2] + damaged_bytes(rng, whole[2:])
        assert trial.run(rng, data) in (None, sample.values)
        trial.run(rng, damaged_bytes(rng, packed(rng, saved(rng, sample.cells))))
    assert trial.outcomes["gzip file is damaged"] > 50
