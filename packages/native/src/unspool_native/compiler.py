"""The generator, for unspool's other packages. Like `unspool_ir.compiler`, it is not stable."""

from unspool_native._direct import DirectRun
from unspool_native._kernel import Kernel, compile_kernel, load_runtime
from unspool_native._prepare import native_refusal
from unspool_native._source import generate
from unspool_native._stream import DirectStream
from unspool_native._threads import usable_cpus
from unspool_native._toolchain import C_FOLDER

__all__ = [
    "C_FOLDER",
    "DirectRun",
    "DirectStream",
    "Kernel",
    "compile_kernel",
    "generate",
    "load_runtime",
    "native_refusal",
    "usable_cpus",
]
