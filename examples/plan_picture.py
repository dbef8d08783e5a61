"""Draw the README's picture: python examples/plan_picture.py docs/plan.png"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import nballoc

random = np.random.default_rng(1)
count = 70
lower = random.integers(0, 60, count)
upper = lower + random.integers(3, 26, count)
size = random.integers(1, 17, count) * 2**18
lifetimes = nballoc.Lifetimes(lower, upper, size)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
nballoc.replay(lifetimes, nballoc.Allocator()).plot(left)
nballoc.plan(lifetimes, timeout=10).plot(right)
left.set_title("Best fit, one request at a time")
right.set(title="The same buffers, planned ahead", ylabel="")
figure.savefig(sys.argv[1], dpi=130)
