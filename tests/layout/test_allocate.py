import numpy as np
import pytest

from gpuconv.layout.allocate import Allocation, Lifetime, allocate, lower_bound, verify_allocation


@pytest.mark.parametrize("crowded", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_no_tensor_is_overwritten_while_it_lives(seed, crowded, monkeypatch):
    if crowded:
        monkeypatch.setattr("gpuconv.layout.allocate._MOST_PAIRS", 0)
    random = np.random.default_rng(seed)
    tensors = [Lifetime(int(random.integers(1, 900)), n, n + int(random.integers(1, 6))) for n in range(30)]
    apart = [(n, n + 1) for n in range(29) if random.random() < 0.5]
    allocation = allocate(tensors, apart, 2048, 16)
    pools = [np.full(size, -1) for size in allocation.pool_sizes]
    memory = [pools[pool][offset:][: tensor.size] for tensor, (pool, offset) in zip(tensors, allocation.places)]
    for step in range(30):
        memory[step][:] = step
        for number in (n for n in range(step + 1) if tensors[n].last >= step):
            assert (memory[number] == number).sum() == tensors[number].size
    assert max(allocation.pool_sizes) <= 2048 and allocation.total >= lower_bound(tensors)
    assert all(allocation.places[a][0] != allocation.places[b][0] for a, b in apart)


def test_thousands_of_tensors_may_live_together(monkeypatch):
    """Twice over, the second time with tensors that fit only where two gaps have joined."""
    monkeypatch.delattr("gpuconv.layout.allocate._live_together")  # it would list 60 million pairs
    tensors = [Lifetime(16, n, 19_999 - n) for n in range(10_000)]
    tensors += [Lifetime(32, 20_000 + n, 25_000) for n in range(5_000)]
    assert allocate(tensors, [], 1 << 20, 16).total == lower_bound(tensors) == 160_000


def test_the_last_check_catches_an_overlap():
    with pytest.raises(AssertionError, match="overlap"):
        verify_allocation([Lifetime(32, 0, 1), Lifetime(32, 1, 2)], Allocation([(0, 0), (0, 16)], [64]), [])
