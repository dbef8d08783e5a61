"""asv benchmarks of the peak memory of growing, shrinking, sparse and mixed programs."""

import nballoc

from . import footprints


class Footprint:
    params = ([program.__name__ for program in footprints.PROGRAMS], ["default", "nballoc"])
    param_names = ("program", "allocator")

    def setup(self, program, allocator):
        if allocator == "nballoc":
            nballoc.install()
        footprints.compiled_ones(1)

    def teardown(self, program, allocator):
        nballoc.uninstall()

    def peakmem_program(self, program, allocator):
        getattr(footprints, program)(scale=0.5)
