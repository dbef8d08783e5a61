from tests.support import python


def run_pytest(folder, *arguments):
    """Without the installed plugins, so that it does not matter whether ours is among them."""
    options = "-p", "_nballoc_pytest", "--strict-markers", "-Werror::pytest.PytestWarning"
    return python(
        "-m", "pytest", *options, *arguments, cwd=folder, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"
    )
