"""The reference's gradients are NumPy's finite differences, and every back end gives the same."""

import pytest

import unspool as us
from conformance.catalogue import GROUPS
from conformance.catalogue.packing import Packed, runs, truth
from conformance.compare import TOLERANCE, assert_is_gradient, assert_same, weighted_sum


@pytest.mark.parametrize("group", GROUPS)
def test_the_reference_equals_finite_differences(group):
    net, _, dy, gradients = truth(group, True)
    cases = {case.name: case for case in net.group.cases}

    def loss(values):
        (key,) = (key for key in values if values[key] is not net.values[key])
        case = cases[key.partition(":")[0]]
        return weighted_sum(dy[case.name], net.expected(case, values, slope=True))

    assert gradients.keys() == {k for k, a in net.arguments.items() if a.kind == "float"}
    assert_is_gradient(gradients, loss, net.values)


@pytest.mark.thorough("xla")
@pytest.mark.parametrize(("group", "variant"), list(runs()))
def test_gradients(on, group, variant):
    net, expected = Packed(group, variant), truth(group, variant.gaps)
    gradients = net.gradients(on(us.unroll(net)), expected.dy)
    assert_same(gradients, expected.gradients, 3 * TOLERANCE[variant.dtype])
    assert {gradient.dtype.name for gradient in gradients.values()} == {variant.dtype}
