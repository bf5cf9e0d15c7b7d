"""The CNN struct and every kernel, compiled once per instruction set and precision.

It is one module so that the helpers inline everywhere and memoryview support is compiled once.
Maps are channels-last: (image, row, column, channel). Kernels trust their arguments.
Loops that step by a C constant are spelled `for i from a <= i < b by LANES`, as `range` would need the GIL.
"""

include "cnn.pxi"
include "epilogue.pxi"
include "tile.pxi"
include "layout.pxi"
include "boxes.pxi"
include "conv.pxi"
include "pointwise.pxi"
include "activation.pxi"
include "dropout.pxi"
include "resample.pxi"
include "pool.pxi"
include "im2col.pxi"
include "sums.pxi"
include "batchnorm.pxi"
include "lrn.pxi"
include "softmax.pxi"
include "loss.pxi"
include "optimizer.pxi"
include "copies.pxi"
include "planes.pxi"
include "peak.pxi"
