"""Interleaved latency measurement, which keeps ratios stable under varying system load."""

import statistics
import time
from collections.abc import Callable, Mapping

type BenchmarkFunction = Callable[[], object]

_MIN_ROUND_MS = 50
"""Minimum duration of one function's round, so that fast functions are timed with warm caches."""


def measure_latency_ms(function: BenchmarkFunction) -> float:
    """Return the wall-clock duration of one call to `function`, in milliseconds."""
    start_time = time.perf_counter()
    function()
    return (time.perf_counter() - start_time) * 1000


def collect_interleaved_latencies(
    functions: Mapping[str, BenchmarkFunction], duration_seconds: float, min_round_count: int = 3
) -> dict[str, list[float]]:
    """Return the milliseconds of each call to `functions`, round-robin after one warm-up each.

    It stops after both `min_round_count` rounds and an average of `duration_seconds` per function.
    """
    for function in functions.values():
        function()
    latencies: dict[str, list[float]] = {name: [] for name in functions}
    deadline = time.perf_counter() + duration_seconds * len(functions)
    round_count = 0
    while round_count < min_round_count or time.perf_counter() < deadline:
        round_count += 1
        for name, function in functions.items():
            latencies[name] += _measure_round(function)
    return latencies


def measure_median_latencies(
    functions: Mapping[str, BenchmarkFunction], duration_seconds: float, min_round_count: int = 3
) -> dict[str, float]:
    """Return the median of each function's `collect_interleaved_latencies`."""
    latencies = collect_interleaved_latencies(functions, duration_seconds, min_round_count)
    return {name: statistics.median(values) for name, values in latencies.items()}


def _measure_round(function: BenchmarkFunction) -> list[float]:
    latencies = [measure_latency_ms(function)]
    while sum(latencies) < _MIN_ROUND_MS:
        latencies.append(measure_latency_ms(function))
    # The first call runs with cold CPU caches, so it is kept only if it is the only call.
    return latencies[1:] or latencies
