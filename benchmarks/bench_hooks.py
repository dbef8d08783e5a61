"""asv benchmarks of unchanged code, with and without nballoc."""

import resource

import nballoc

from . import jobs


class UnchangedCode:
    params = ([job.__name__ for job in jobs.TARGETS], ["default", "nballoc"])
    param_names = ("job", "allocator")

    def setup(self, job, allocator):
        if allocator == "nballoc":
            nballoc.install()
        try:
            self.job = getattr(jobs, job)()
        except ImportError as error:
            raise NotImplementedError(f"{error.name} is missing") from error
        self.job()

    def teardown(self, job, allocator):
        nballoc.uninstall()

    def time_job(self, job, allocator):
        self.job()

    def peakmem_job(self, job, allocator):
        self.job()

    def track_page_faults(self, job, allocator):
        self.job()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        self.job()
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    track_page_faults.unit = "faults"
