import math
from itertools import combinations

import numpy as np
import pytest

from precaudit.audit.products.knapsack import Knapsack


def test_a_large_product_displaces_a_small_one_that_is_a_little_cheaper():
    knapsack = Knapsack({"small": 0.9, "large": 10.0}, {"small": 1, "large": 10})
    assert knapsack.within(10) == {"large"}
    assert knapsack.within(11) == {"large", "small"}


def test_a_product_that_faults_is_never_taken():
    knapsack = Knapsack({"sound": 1.0, "faulty": math.inf}, {"sound": 1, "faulty": 100})
    assert knapsack.within(1e300) == {"sound"}


@pytest.mark.parametrize("seed", range(20))
def test_a_choice_fits_and_is_near_the_best_of_all_subsets(seed):
    random = np.random.default_rng(seed)
    work = dict(zip("abcdefghijk", random.choice([1, 6, 24], 11), strict=True))
    prices = {name: size * random.lognormal() for name, size in work.items()}
    allowance = sum(prices.values()) * random.uniform(0.1, 0.6)
    subsets = (x for size in range(12) for x in combinations(work, size))
    best = max(sum(map(work.get, x)) for x in subsets if sum(map(prices.get, x)) <= allowance)

    taken = Knapsack(prices, work).within(allowance)

    assert sum(map(prices.get, taken)) <= allowance
    assert sum(map(work.get, taken)) >= 0.95 * best
