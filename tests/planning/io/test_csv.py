import decimal
import gzip
import itertools

import numpy as np
import pytest

from nballoc import Lifetimes, Plan, plan

CLEAN = "id,lower,upper,size\na,0,3,1024\nb é,2,5,2000000\n"


def read(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Lifetimes.read_csv(path, **options)


def rows(lifetimes):
    columns = (
        getattr(lifetimes, n).tolist() for n in ("lower", "upper", "size", "alignment", "offset")
    )
    return list(zip(lifetimes.ids, *columns, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode(), mtime=0),
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",,\n", "\n,,,\n")),
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", " , ")),
        CLEAN.replace("24", "\uff12\uff14"),
        'id,lower,upper,size,note\na,0,3,1024,"two\nlines"\n"b é" ,2,5,2000000,a 5" disk\n',
        "sep=;\nMy buffers; by size\n\n" + CLEAN.replace(",", ";"),
        '"ID"," Lower ","UPPER","Size"\n"a","0","3","1024.0"\n"b é",2,5,"2,000,000"',
        "size;note;end;Buffer ID;start\n1024,0;x;2;a;0\n2.000000E+06;;4;b é;+2\n",
        "id,lower,upper,size,alignment,offset,hint\na,0,3,1024,,,7\nb é,2,5,2000000,1,-1\n",
    ],
)
def test_every_way_of_saving_reads_the_same(tmp_path, content):
    expected = [("a", 0, 3, 1024, 1, -1), ("b é", 2, 5, 2_000_000, 1, -1)]
    assert rows(read(tmp_path, content)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: found no header"),
        ("title\nid,lower,upper\n", "line 2: missing column: size"),
        ("id,lower,upper,end,size\n", "line 1: the columns 'upper' and 'end' both give upper"),
        (CLEAN + "\nc,0,1,-4\n", "line 5: size -4 is negative"),
        (CLEAN + "c,3,2,4\n", "line 4: upper 2 is below lower 3"),
        (CLEAN + "a,0,1,4\n", "line 4: duplicate id 'a'"),
        (CLEAN + ",0,1,4\n", "line 4: id is empty"),
        (CLEAN + "c,0,1\n", "line 4: size is empty"),
        (CLEAN + "c,0,1,1,024\n", "line 4: 5 cells under a header of 4"),
        (CLEAN + "c,0,1,4.5\n", "line 4: size '4.5' is not a whole number"),
        (CLEAN + "c,0,nan,1\n", "line 4: upper 'nan' is not a whole number"),
        (CLEAN + "c,0,1,1.000\n", "line 4: size '1.000' is ambiguous"),
        (CLEAN + "c,0,1,1.05E+06\n", "line 4: size '1.05E.06' may have been rounded"),
        (CLEAN + f"c,0,1,{2**63}\n", "line 4: size .* overflows"),
        (CLEAN + f"c,0,1,{2**62}\n", "line 4: overflow"),
        (
            "id,lower,upper,size,offset\na,0,2,8,0\nb,1,3,8,4\n",
            "line 3: pinned buffers 'a' and 'b'",
        ),
        (
            "id,lower,upper,size,offset,alignment\na,0,2,8,4,8\n",
            "line 2: offset 4 is not a multiple",
        ),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged"),
        (CLEAN + "```\n", "line 4: '```' is one cell under a header of 4"),
        ('id,lower,upper,size,note\na,0,1,8,"x\nb,0,1,8,y\n', "line 2: not valid CSV"),
        ('id,lower,upper,size,note\na,0,1,8,"x\nb,0,1,8,"y" z\n', "line 2: not valid CSV"),
        ("id,lower,upper,size,gaps\na,0,9,8,3-Feb\n", "line 2: gaps '3-Feb' has neither the form"),
        ("id,lower,upper,size,gaps\na,0,9,8,=A1\n", "line 2: gaps '=A1' has neither the form"),
        (b"\xef\xbb\xbf" + b"id,lower,upper,size\ra,0,1,8\r\xe9", "line 3: the text is not valid"),
        (b"PK\x03\x04...", "save it as CSV"),
    ],
)
def test_errors_name_file_line_and_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit(tmp_path, pack):
    with pytest.raises(ValueError, match="limit is 1 KiB"):
        read(tmp_path, pack(CLEAN.encode() + b"\n" * 2000), max_bytes="1 KiB")


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz"])
def test_any_id_survives_a_round_trip(tmp_path, name):
    ids = ["".join(p) for n in range(4) for p in itertools.product("'= a\r\n,\"", repeat=n)]
    offsets = [-1] * (len(ids) - 1) + [8]
    original = Lifetimes([0] * len(ids), 1, 8, alignment=4, offset=offsets, ids=ids)
    original.to_csv(tmp_path / name)
    assert rows(Lifetimes.read_csv(tmp_path / name)) == rows(original)


def test_formulas_stay_text(tmp_path):
    Lifetimes([0] * 5, 1, 1, ids=["=1+1", "+x", "-x", "@x", "x"]).to_csv(tmp_path / "out.csv")
    cells = [line.split(",")[0] for line in (tmp_path / "out.csv").read_text().splitlines()]
    assert cells == ["id", "'=1+1", "'+x", "'-x", "'@x", "x"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(UnicodeError):
        Lifetimes([0, 0], 1, 1, ids=["a", "\ud800"]).to_csv(tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_gaps_are_kept_with_a_warning(tmp_path):
    content = "id,lower,upper,size,gaps\na,0,9,4,2-3 5-6@0:2\n"
    with pytest.warns(UserWarning, match="gaps"):
        read(tmp_path, content).to_csv(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == content


def test_gaps_under_an_inclusive_end_keep_their_meaning(tmp_path):
    with pytest.warns(UserWarning, match="gaps"):
        lifetimes = read(tmp_path, 'id,start,end,size,gaps\na,0,8,4,"2-2\r5-6@0:2"\n')
    lifetimes.to_csv(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().endswith("\na,0,9,4,2-3 5-7@0:2\n")


def test_the_widest_values_survive_a_round_trip(tmp_path):
    original = Lifetimes([-(2**63)] * 2, 2**63 - 1, 2**60 - 2, ids=["=" * 100_000, "b"])
    result = plan(original, timeout=0)
    result.to_csv(tmp_path / "out.csv")
    with decimal.localcontext(prec=3):
        again = Lifetimes.read_csv(tmp_path / "out.csv", max_bytes=2**63 - 1)
    assert [row[:-1] for row in rows(again)] == [row[:-1] for row in rows(original)]
    assert sorted(again.offset) == [0, 2**60 - 2]
    with pytest.raises(ValueError, match="row 0: id has more than 100,000 characters"):
        Lifetimes([0], 1, 1, ids=["x" * 100_001])


STORED_LIFETIMES = b"""\
id,lower,upper,size,alignment,gaps,offset
'=SUM(A1),-2,4,100,1,,
"conv,1 ""w"" \xc3\xa9",0,9,4096,64,2-3 5-7@0:16,128
' padded ',4,9,8,8,,
''-1,9,9,0,1,,0
'tis,0,4,28,1,,
"""
STORED_PLAN = b"""\
id,lower,upper,size,alignment,gaps,offset
'=SUM(A1),-2,4,100,1,,0
"conv,1 ""w"" \xc3\xa9",0,9,4096,64,2-3 5-7@0:16,128
' padded ',4,9,8,8,,0
''-1,9,9,0,1,,0
'tis,0,4,28,1,,100
"""
STORED_ROWS = [
    ("=SUM(A1)", -2, 4, 100, 1),
    ('conv,1 "w" é', 0, 9, 4096, 64),
    (" padded ", 4, 9, 8, 8),
    ("'-1", 9, 9, 0, 1),
    ("'tis", 0, 4, 28, 1),
]
STORED_OFFSETS = [0, 128, 0, 0, 100]


@pytest.mark.filterwarnings("ignore:.*the gaps column is kept")
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            STORED_LIFETIMES,
            [(*a, b) for a, b in zip(STORED_ROWS, [-1, 128, -1, 0, -1], strict=True)],
        ),
        (STORED_PLAN, [(*a, b) for a, b in zip(STORED_ROWS, STORED_OFFSETS, strict=True)]),
        (b"id,lower,upper,size\n0,0,1,8\n", [("0", 0, 1, 8, 1, -1)]),
    ],
    ids=["lifetimes", "plan", "least"],
)
def test_files_of_the_first_release(tmp_path, content, expected):
    """Users keep such files, so these bytes and values must never change."""
    lifetimes = read(tmp_path, content)
    assert rows(lifetimes) == expected
    lifetimes.to_csv(tmp_path / "out.csv")
    lifetimes.to_csv(tmp_path / "out.csv.gz")
    assert (tmp_path / "out.csv").read_bytes() == content
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()) == content


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b'"id","lower","upper","size"\n"a\rb",0,1,8\n', "a\rb"),
        (b'id,lower,upper,size\n"a 5"" disk",0,1,8\n', 'a 5" disk'),
    ],
)
def test_the_quotes_of_the_first_release(tmp_path, content, name):
    assert rows(read(tmp_path, content)) == [(name, 0, 1, 8, 1, -1)]


@pytest.mark.filterwarnings("ignore:.*the gaps column is kept")
def test_plans_of_the_first_release(tmp_path):
    path = tmp_path / "out.csv"
    result = Plan(read(tmp_path, STORED_LIFETIMES), np.array(STORED_OFFSETS), 4224, False)
    result.validate()
    result.to_csv(path)
    assert path.read_bytes() == STORED_PLAN
    plan(Lifetimes([], [], []), timeout=0).to_csv(path)
    assert path.read_bytes() == b"id,lower,upper,size,offset\n"


def test_a_row_of_totals_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="line 4: this looks like a total"):
        read(tmp_path, CLEAN + "Total,2,8,2001024\n")


def test_only_what_needs_quotes_gets_them(tmp_path):
    """MiniMalloc splits each line at its commas, and takes every cell as it is."""
    ids = ['a 5" disk', 'x["y"]', "a;b\tc", "a\rb"]
    plan(Lifetimes([0, 1, 2, 3], [1, 2, 3, 4], 8, ids=ids)).to_csv(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().split(b"\n") == [
        b"id,lower,upper,size,offset",
        b'a 5" disk,0,1,8,0',
        b'x["y"],1,2,8,0',
        b"a;b\tc,2,3,8,0",
        b'"a\rb",3,4,8,0',
        b"",
    ]
    assert Lifetimes.read_csv(tmp_path / "out.csv").ids == ids


def test_hints_are_passed_on_and_pin_nothing(tmp_path):
    lifetimes = read(tmp_path, "hint,id,lower,upper,size\n64,a,0,1,8\n,b,1,2,8\n-1,c,2,3,8\n")
    lifetimes.to_csv(path := tmp_path / "out.csv")
    assert path.read_text() == "id,lower,upper,size,hint\na,0,1,8,64\nb,1,2,8,-1\nc,2,3,8,-1\n"
    plan(lifetimes).to_csv(path)
    assert path.read_text().startswith("id,lower,upper,size,hint,offset\na,0,1,8,64,0\n")


def test_a_hint_column_of_another_kind_does_not_stop_a_file(tmp_path):
    with pytest.warns(UserWarning, match="line 2: hint 'hot' is not .*the hint column is ignored"):
        lifetimes = read(tmp_path, "id,lower,upper,size,hint,Hint\na,0,1,8,big,hot\n")
    assert rows(lifetimes) == [("a", 0, 1, 8, 1, -1)]
