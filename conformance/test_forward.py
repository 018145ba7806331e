"""Every case of the catalogue gives what plain NumPy gives."""

import pytest

import unspool as us
from conformance.catalogue.packing import Packed, runs, truth
from conformance.compare import TOLERANCE, assert_same


@pytest.mark.parametrize(("group", "variant"), list(runs()))
def test_values(on, group, variant):
    net = Packed(group, variant)
    results = net.run(on(us.unroll(net)))
    assert_same(results, truth(group, variant.gaps).results, TOLERANCE[variant.dtype])
    assert {y.dtype.name for y in results.values()} <= {variant.dtype, "int64", "bool"}
