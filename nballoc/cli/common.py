"""What the subcommands share."""

from nballoc._units import format_bytes

SUCCESS, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def print_figures(figures: dict[str, str]) -> None:
    width = max(map(len, figures))
    for label, value in figures.items():
        print(f"{label:<{width}}  {value}")


def exact_bytes(nbytes: int) -> str:
    return f"{nbytes} bytes ({format_bytes(nbytes)})"
