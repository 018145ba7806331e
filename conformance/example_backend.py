"""The smallest back end: the optimiser's passes, then the NumPy reference.

pytest conformance --backend conformance.example_backend:optimised
"""

from unspool_ir.compiler import Backend, Reference, remade
from unspool_unroll.compiler import optimise, regroup_sums


class Optimised(Backend):
    name = "optimised"

    def simplify(self, graph):
        return optimise(graph)

    def compile(self, graph, *, stepwise):
        return Reference().compile(regroup_sums(optimise(graph)), stepwise=stepwise)


def optimised(model):
    return remade(model, backend=Optimised())
