"""The bounded thread-pool map."""

import pytest

from lfsal.parallel import map_unordered


@pytest.mark.parametrize("item_count", [0, 1, 50])
def test_map_unordered_yields_each_result_once(item_count):
    results = map_unordered(lambda item: 2 * item, range(item_count), thread_count=3)
    assert sorted(results) == list(range(0, 2 * item_count, 2))


def test_map_unordered_consumes_items_lazily():
    items = iter(range(100))
    results = map_unordered(str, items, thread_count=3)
    next(results)
    results.close()
    assert next(items) == 2 * 3


def test_map_unordered_propagates_exceptions():
    with pytest.raises(ZeroDivisionError):
        list(map_unordered(lambda item: 1 / item, [2, 1, 0], thread_count=2))
