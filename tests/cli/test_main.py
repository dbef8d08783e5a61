import pytest

from tests.support import python

pytestmark = pytest.mark.slow

PROGRAM = """
import atexit, sys
from nballoc.cli.main import main
atexit.register(lambda: print(*sys.modules))
main(sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("arguments", "commands"), [(["--help"], set()), (["run", "-m", "plan"], {"run"})]
)
def test_only_the_chosen_command_is_imported(arguments, commands):
    modules = python("-c", PROGRAM, *arguments).stdout.splitlines()[-1].split()
    ours = {name.removeprefix("nballoc.cli.") for name in modules if "nballoc.cli." in name}
    assert ours - {"main", "common", "program"} == commands
    assert not {"nballoc.planning", "nballoc.services"} & set(modules)
