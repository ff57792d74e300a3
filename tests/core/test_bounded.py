from numbagemm.core.bounded import Bounded


def hit_rate(keys, capacity=1000):
    cache, hits = Bounded(capacity), 0
    for turn in range(10):
        for key in range(keys):
            hits += turn == 9 and key in cache
            assert (cache[key] if key in cache else cache.add(key, -key)) == -key and len(cache) <= capacity
    return hits / keys


def test_a_loop_over_a_few_keys_too_many_still_finds_most():
    assert hit_rate(1000) == 1 > hit_rate(1001) > 0.99 > hit_rate(1100) > 0.75
