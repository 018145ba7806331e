"""The generator, for unspool's other packages. Like `unspool_ir.compiler`, it is not stable."""

from unspool_native._direct import DirectRun
from unspool_native._kernel import Kernel, compile_kernel, function_table, load_runtime
from unspool_native._prepare import native_refusal
from unspool_native._source import generate
from unspool_native._stream import DirectStream
from unspool_native._threads import usable_cpus

__all__ = [
    "DirectRun",
    "DirectStream",
    "Kernel",
    "compile_kernel",
    "function_table",
    "generate",
    "load_runtime",
    "native_refusal",
    "usable_cpus",
]
