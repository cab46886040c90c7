import pytest

from support.exporting import Net
from tapedge.errors import ModelError
from tapedge.graph import form
from tapedge.graph.head import up_to_features


def gated():
    net = Net(1, 32)
    signal = net.conv(8, 3)
    net(form.AveragePool(form.Window(32)))
    net.conv(2, 1, low=0)
    net.conv(8, 1)
    net(form.Mul(), signal, net(form.Activation("sigmoid")))
    return net


def test_the_dense_layers_of_a_gate_never_give_the_features():
    assert up_to_features(gated().head()).output.shape == (8, 1)
    net = gated()
    net.conv(3, 1, low=0)
    net(form.AveragePool(form.Window(32)))
    with pytest.raises(ModelError, match="no dense layer"):
        up_to_features(net.graph)
