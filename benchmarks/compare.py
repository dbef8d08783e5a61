"""Print nballoc's speed beside its peers, as Markdown: python -m benchmarks.compare [SECTION...]

Set NBALLOC_DATA to a folder with traces/ and planning/ in it to include real inputs.
"""

import argparse

from . import compare_core

SECTIONS = {section.__name__: section for section in compare_core.SECTIONS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or SECTIONS
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"unknown section: {', '.join(sorted(unknown))}")
    for name in names:
        SECTIONS[name]()


if __name__ == "__main__":
    main()
