"""The files under /proc hold names as bytes, which need not be text."""

import os

import pytest

from nballoc.system import headroom
from tests.support import MIB, needs_proc, run_script

pytestmark = needs_proc


@pytest.mark.slow
def test_a_process_name_that_ends_within_a_character():
    code = """
        import pathlib, resource, nballoc
        name = "\\u043e\\u0431\\u0440\\u0430\\u0431\\u043e\\u0442\\u043a\\u0430.py"
        pathlib.Path("/proc/self/comm").write_bytes(name.encode()[:15])  # as exec cuts it
        resource.setrlimit(resource.RLIMIT_AS, (64 << 30, resource.RLIM_INFINITY))
        print(nballoc.Pool().zeros(3).sum())
    """
    assert run_script(code) == "0.0\n"


@pytest.mark.parametrize("name", [b"caf\xe9", b"two words", "a\u2028b\u00a0c".encode()])
def test_a_control_group_is_found_whatever_the_names(tmp_path, monkeypatch, name):
    group = tmp_path / os.fsdecode(name) / os.fsdecode(name)
    group.mkdir(parents=True)
    (group / "memory.max").write_text(f"{32 * MIB}\n")
    (group / "memory.current").write_text(f"{MIB}\n")
    (group / "memory.stat").write_text("active_file 0\n")
    point = os.fsencode(group.parent).replace(b" ", rb"\040")
    (tmp_path / "cgroup").write_bytes(b"0::/%s\n" % name)
    (tmp_path / "mountinfo").write_bytes(b"40 36 0:36 / %s rw - cgroup2 none rw\n" % point)
    monkeypatch.setattr(headroom, "_PROCESS", tmp_path)
    assert headroom.Headroom().measure() == 30 * MIB
