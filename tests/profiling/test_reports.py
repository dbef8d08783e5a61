import re
import runpy
from html.parser import HTMLParser

import numba
import numpy as np
import pytest

import nballoc
from nballoc.profiling import verdicts
from tests.support import IS_WINDOWS

pytestmark = pytest.mark.slow


def spread(points):
    result = np.empty(len(points))
    for i in range(len(points)):
        offset = points[i] - points[0]
        result[i] = offset[0] + np.sum(offset * offset)
    return result


plain, optimized = numba.njit(spread), nballoc.njit(spread)


def profile_of(function, *arguments):
    with nballoc.profile() as profile:
        _kept = function(*arguments)
    return profile


def profile_of_file(path, code):
    path.write_text("import numpy as np\n" + code, encoding="utf-8")
    return profile_of(runpy.run_path, str(path))


def flat(profile):
    return " ".join(str(profile).split())


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_each_question_has_its_own_answer(tmp_path):
    code = "for _ in range(50): np.empty(1)\nnp.empty(2**17)\nkept = np.empty(128)\n"
    summary, often, peak, alive, notes = str(profile_of_file(tmp_path / "a.py", code)).split("\n\n")
    assert summary == "52 arrays, 1 MiB in all, 1 MiB at the peak, 1 KiB still alive"
    assert re.match(r"Allocates most often:\n +50 arrays .*a.py:2\n +400 B in all +for _", often)
    assert re.fullmatch(r"Holds .*\n +1 MiB .*a.py:3\n +np.empty\(2\*\*17\)", peak)
    assert re.fullmatch(r"Still alive .*\n +1 KiB .*a.py:4\n +kept = np.empty\(128\)", alive)
    assert "not typed lists, dicts or strings" in notes


def test_a_profile_of_nothing():
    profile = profile_of(int)
    assert repr(profile) == "<Profile: 0 arrays, 0 B in all, 0 B at the peak, 0 B still alive>"
    assert "not typed lists" in str(profile)
    assert "not typed lists" in profile._repr_html_()


def test_each_compiled_line_has_a_verdict():
    profile = profile_of(plain, np.ones((10, 3)))
    assert "points[0] nballoc.njit would remove it at sizes up to 2 KiB." in flat(profile)
    assert "offset) nballoc.njit would remove it." in flat(profile)
    assert "(points)) nballoc.njit would keep it: it is returned" in flat(profile)
    assert "nballoc.njit would remove it." in profile._repr_html_()


def test_a_large_array_is_not_promised_the_stack():
    assert "too large for the stack" in flat(profile_of(plain, np.ones((10, 3000))))


def test_an_optimized_line_says_why_its_array_stays():
    report = flat(profile_of(optimized, np.ones((10, 3))))
    assert "compiled with nballoc.njit already: it is returned" in report
    assert "would" not in report


def test_verdicts_compile_late_and_once_and_may_fail(monkeypatch):
    def fail(*arguments):
        calls.append(arguments)
        raise RuntimeError

    calls = []
    monkeypatch.setattr(verdicts, "explain_types", fail)
    profile = profile_of(plain, np.ones((10, 3)))
    repr(profile)
    profile._report(rows=0)
    assert not calls
    assert "could not be worked out" in flat(profile)
    assert "could not be worked out" in profile._repr_html_()
    assert len(calls) == 1


def test_a_report_inside_the_block_counts_nothing():
    points = np.ones((10, 3))
    with nballoc.profile() as profile:
        plain(points)
        assert "21 arrays" in str(profile)
        profile._repr_html_()
    assert profile.count == 21


def test_code_that_is_not_split_into_lines_is_named():
    @numba.guvectorize(["(f8[:], f8[:])"], "(n)->()")
    def square(row, out):
        out[0] = np.sum(row * row)

    report = flat(profile_of(square, np.ones((7, 3))))
    assert "this line calls could not be split into lines" in report
    assert "could not be split into lines made 7 arrays" in report


def test_what_was_not_watched_comes_first():
    profile = profile_of(np.empty, 1)
    profile._unwatched = ("some <code>",)
    for text in str(profile), Page(profile._repr_html_()).text:
        assert text.index("missing from these figures: some <code>.") < text.index("most often")


@pytest.mark.skipif(IS_WINDOWS, reason="Windows allows no such name for a file")
def test_names_and_source_stay_text(tmp_path):
    code = 'x = np.empty(1)  # </div><script>é & "\x1b[2J\x07\u202e\n'
    profile = profile_of_file(tmp_path / "<img src=a>\x1b\n.py", code)
    profile.to_html(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_bytes().decode("utf-8"))
    assert page.tags == {"html", "head", "meta", "title", "body", "div", "b"}
    for text in page.text, str(profile):
        assert '</div><script>é & "' in text
        assert "<img src=a>" in text
        assert text.replace("\n", "").isprintable()


def test_a_long_report_is_cut_with_a_note(tmp_path):
    profile = profile_of_file(tmp_path / "a.py", f"np.empty(1)  # {'x' * 1000}\n" * 70)
    assert "and 60 arrays on 60 more lines" in str(profile)
    assert "x" * 200 not in str(profile)
    profile.to_html(tmp_path / "report.html")
    assert "and 20 arrays on 20 more lines" in (tmp_path / "report.html").read_text("utf-8")


def test_a_line_without_source():
    assert "<string>:1\n" in str(profile_of(exec, "np.empty(1)", {"np": np}))


def test_a_bar_shows_its_share(tmp_path):
    profile = profile_of_file(tmp_path / "a.py", "a = np.empty(30)\nb = np.empty(10)\n")
    widths = re.findall(r";width:([\d.]+)%", profile._repr_html_())
    assert list(map(float, widths)) == [50, 50, 75, 25, 75, 25]
