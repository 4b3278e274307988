from collections import Counter

import torch
from torch import nn

import precaudit


def test_only_scales_that_are_reported_or_safe_are_run_on_every_batch():
    torch.manual_seed(0)
    data, steps = [torch.randn(8, 16) for _ in range(4)], Counter()

    def progress(items, stage):
        for item in items:
            steps[stage.partition("2^")[2]] += 1
            yield item

    result = precaudit.gradients(
        nn.Linear(16, 4), data, loss=lambda y: 1e-6 * y.square().mean(), progress=progress
    )

    low, high = result.safe_range
    scales = {2.0 ** int(exponent): count for exponent, count in steps.items() if exponent}
    assert all(count == 4 for scale, count in scales.items() if low <= scale <= high)
    assert min(count for scale, count in scales.items() if scale < low) == 1
    assert scales[1] == 4
