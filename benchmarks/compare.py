"""Print nballoc's speed beside its peers, as Markdown: python -m benchmarks.compare [SECTION...]

Set NBALLOC_DATA to a folder with traces/ and planning/ in it to include real inputs.
"""

import argparse
import importlib

# Imported on demand: the workers import this module too, and some must not see nballoc.
SECTIONS = {
    **dict.fromkeys(("untuned", "everyday", "more_kernels", "other_functions"), "optimizer"),
    **dict.fromkeys(("whole_arrays", "containers", "libraries", "growth"), "optimizer"),
    **dict.fromkeys(("small_matrices", "sizes", "ways_to_call", "matrix_libraries"), "optimizer"),
    "profiling": "profiler",
    **dict.fromkeys(("traces", "memory", "small_arrays", "python_calls", "start_up"), "core"),
    **dict.fromkeys(("threads", "recording"), "core"),
    **dict.fromkeys(("unchanged_code", "import_cost"), "hooks"),
    **dict.fromkeys(("challenging", "large", "greedy", "scaling"), "planner"),
    "footprint": "footprints",
    "displays": "displays",
    "services": "services",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or SECTIONS
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"unknown section: {', '.join(sorted(unknown))}")
    for name in names:
        getattr(importlib.import_module(f"benchmarks.compare_{SECTIONS[name]}"), name)()


if __name__ == "__main__":
    main()
