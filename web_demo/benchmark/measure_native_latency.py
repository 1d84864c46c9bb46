"""Print the Python runtime's latencies on one thread as JSON, for `measure-latency.ts`.

Usage: python measure_native_latency.py PHOTO RUN_COUNT
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np

import lfsal


def measure_ms(function: Callable[[], object]) -> float:
    """Return the duration of one call to `function`, in milliseconds."""
    start_time = time.perf_counter()
    function()
    return (time.perf_counter() - start_time) * 1000


def main(photo_path: str, run_count: int) -> None:
    """Time the model alone and a whole cutout `run_count` times, after one warm-up run."""
    predictor = lfsal.load(threads=1)
    input_size = predictor.info.input_size
    pixels = np.zeros((input_size, input_size, 3), np.uint8)
    latencies = [
        {
            "modelMs": measure_ms(lambda: predictor.backend.run(pixels)),
            "totalMs": measure_ms(lambda: predictor.predict(photo_path).cutout()),
        }
        for _ in range(run_count + 1)
    ]
    print(json.dumps(latencies[1:]))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
