"""Time the Python runtime on one thread, for `measure-latency.ts`.

For each photo path that is read from stdin, one line of JSON is printed.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import lfsal


def measure_ms(function: Callable[[], object]) -> float:
    """Return the duration of one call to `function`, in milliseconds."""
    start_time = time.perf_counter()
    function()
    return (time.perf_counter() - start_time) * 1000


def main() -> None:
    """Time a whole cutout and the model alone for each line of stdin."""
    predictor = lfsal.load(threads=1)
    input_size = predictor.info.input_size
    run_model = partial(predictor.backend.run, np.zeros((input_size, input_size, 3), np.uint8))

    def create_cutout(photo_path: str) -> None:
        predictor.predict(photo_path).cutout()

    for line in sys.stdin:
        total_ms = measure_ms(partial(create_cutout, line.strip()))
        print(json.dumps({"modelMs": measure_ms(run_model), "totalMs": total_ms}), flush=True)


if __name__ == "__main__":
    main()
