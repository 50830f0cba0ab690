"""An optimiser's loop, for any `concurrent.futures.Executor`. It needs only the standard library."""

import time

CALLS = 100


def loop(executor):
    """Seconds for a ternary search, each of whose steps waits for two calls."""

    def loss(x):
        return (x - 0.3) ** 2

    start = time.perf_counter()
    # Other bounds each time, so that no result is one that was stored before.
    low = -start % 1 - 1
    high = 1.0
    for _ in range(CALLS // 2):
        third = (high - low) / 3
        left = executor.submit(loss, low + third)
        right = executor.submit(loss, high - third)
        if left.result() < right.result():
            high -= third
        else:
            low += third
    seconds = time.perf_counter() - start
    assert abs(low - 0.3) < 1e-6
    return seconds
