"""Thread-pool helpers."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice


def get_cpu_count() -> int:
    """Return the number of logical CPUs that are available to this process."""
    return os.process_cpu_count() or 1


def run_concurrently[First, Second](
    first: Callable[[], First], second: Callable[[], Second], use_thread: bool
) -> tuple[First, Second]:
    """Return the results of two functions. `second` runs in a new thread, or else after `first`."""
    if not use_thread:
        return first(), second()
    from concurrent.futures import ThreadPoolExecutor  # Deferred to reduce start-up time.

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(second)
        return first(), future.result()


def map_unordered[Input, Output](
    function: Callable[[Input], Output], items: Iterable[Input], thread_count: int
) -> Iterator[Output]:
    """Apply `function` to `items` in a thread pool.

    Threads scale here because decoding, inference and encoding release the GIL. On an exception
    or an interrupt, running calls complete and queued calls are cancelled.

    Args:
        function: A thread-safe function. Its exceptions propagate to the caller.
        items: The inputs, consumed lazily: at most `2 * thread_count` are pending.
        thread_count: The number of worker threads.

    Yields:
        The return values of `function`, in completion order.
    """
    # Deferred: single-image prediction does not use a pool.
    from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

    remaining_items = iter(items)
    max_pending_count = 2 * thread_count
    pending: set[Future[Output]] = set()
    executor = ThreadPoolExecutor(thread_count)
    try:
        while True:
            for item in islice(remaining_items, max_pending_count - len(pending)):
                pending.add(executor.submit(function, item))
            if not pending:
                return
            completed, pending = wait(pending, return_when=FIRST_COMPLETED)
            for future in completed:
                yield future.result()
    finally:
        executor.shutdown(cancel_futures=True)
