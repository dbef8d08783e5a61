"""asv benchmarks of a server's calls."""

import numpy as np

import nballoc


class SharedService:
    params = ([1000, 64_000_000],)
    param_names = ("nbytes",)

    def setup(self, nbytes):
        self.server = nballoc.serve("1 GiB")
        self.service = nballoc.connect(self.server.address)
        self.array = np.ones(nbytes, np.uint8)
        self.data = self.service.put(self.array)
        self.time_put_and_release(nbytes)

    def teardown(self, nbytes):
        self.service.close()
        self.server.close()

    def time_put_and_release(self, nbytes):
        self.service.put(self.array).release()

    def time_get(self, nbytes):
        self.service.get(self.data.handle)
