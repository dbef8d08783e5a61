import pytest

from tests.support import needs_shared_memory, python

pytestmark = [pytest.mark.slow, needs_shared_memory]


def test_the_pipeline_agrees_with_pickling():
    result = python("-W", "error", "examples/pipeline.py", 64)
    assert (result.returncode, result.stderr) == (0, "")
    for words in ("frames of 64 x 64", "by_pickling", "by_sharing", "The results agree"):
        assert words in result.stdout
