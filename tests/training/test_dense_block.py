from copy import deepcopy
from dataclasses import replace
from functools import cache

import pytest
import torch

from tapedge.engine.compiler.target import host
from tapedge_training.networks import dense_kernels
from tapedge_training.networks.dense_block import DenseBlock


@pytest.fixture(scope="module", params=["this CPU", "its narrowest vectors"], autouse=True)
def vector_width(request):
    """The kernels tile by the registers' width and count."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param != "this CPU":
            patch.setattr(dense_kernels, "host", lambda: replace(host(), cpu="generic", features=()))
            patch.setattr(dense_kernels, "cached", lambda key, build: build())
            patch.setattr(dense_kernels, "compiled", cache(dense_kernels.compiled.__wrapped__))
        yield


@pytest.mark.parametrize(
    ("taps", "channels", "samples", "depth", "pool"),
    [(4, 12, 128, 3, 3), (3, 57, 18, 2, None), (2, 1, 31, 1, 3), (5, 7, 1, 2, None), (1, 3, 63, 1, 3)],
)
def test_the_kernels_give_pytorchs_outputs_gradients_and_statistics(taps, channels, samples, depth, pool):
    torch.manual_seed(0)
    fused = DenseBlock(channels, depth, pool)
    for norm in fused.norms:
        torch.nn.init.normal_(norm.weight)
        torch.nn.init.normal_(norm.bias)
    plain, x = deepcopy(fused), torch.randn(taps, channels, 1, samples) * 3 + 5
    results = []
    for block, forward in ((fused, fused), (plain, plain.layer_by_layer)):
        given = x.clone().requires_grad_()
        pooled = forward(given)
        (pooled * torch.arange(pooled.numel()).cos().view(pooled.shape)).sum().backward()
        statistics = [part for norm in block.norms for part in (norm.running_mean, norm.running_var)]
        results.append([pooled, given.grad, *(weight.grad for weight in block.parameters()), *statistics])
    assert type(results[0][0].grad_fn) is not type(results[1][0].grad_fn)
    torch.testing.assert_close(*results, atol=2e-4, rtol=2e-4)
