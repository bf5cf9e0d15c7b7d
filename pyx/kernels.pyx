# cython: language_level=3, cdivision=True
"""Every float kernel, compiled once per instruction set and precision. core/kernel.pxi says what a kernel is.

It is one module so that the helpers inline everywhere. Only its last lines touch a Python object.
Maps are channels-last: (image, row, column, channel). Kernels trust their arguments.
Loops that step by a C constant are spelled `for i from a <= i < b by LANES`, as `range` would need the GIL.
"""

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY, M_2_SQRTPI, M_PI, M_SQRT1_2, M_SQRT2, NAN
from libc.math cimport cos, exp, fabs, fmod, isfinite, log, pow, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memmove, memset

from simd cimport *
from simd_maps cimport *

include "core/kernel.pxi"
include "core/tasks.pxi"
include "core/regions.pxi"
include "core/loops.pxi"
include "core/taps.pxi"
include "core/layout.pxi"
include "core/random.pxi"
include "core/sums.pxi"

include "layers/curves.pxi"
include "layers/activation.pxi"
include "fusion/input_transform.pxi"
include "fusion/partial_sums.pxi"
include "fusion/epilogue.pxi"

include "conv/lookahead.pxi"
include "conv/tile.pxi"
include "conv/dense.pxi"
include "conv/boxes.pxi"
include "conv/pairs.pxi"
include "conv/staging.pxi"
include "conv/conv.pxi"
include "conv/weights.pxi"
include "conv/conv_gradient.pxi"
include "conv/transforms.pxi"
include "conv/winograd.pxi"

include "layers/copy.pxi"
include "layers/pointwise.pxi"
include "layers/arithmetic.pxi"
include "layers/reduce.pxi"
include "layers/product.pxi"
include "layers/spectrum.pxi"
include "layers/standardize.pxi"
include "layers/dropout.pxi"
include "layers/resample.pxi"
include "layers/pool.pxi"
include "layers/batchnorm.pxi"
include "layers/lrn.pxi"
include "layers/softmax.pxi"
include "conv/im2col.pxi"
include "conv/nearest.pxi"

include "training/loss.pxi"
include "training/extended_losses.pxi"
include "training/centre_loss.pxi"
include "training/optimizer.pxi"
include "training/copies.pxi"

include "standalone/augmenting.pxi"
include "standalone/boxes.pxi"
include "standalone/drawing.pxi"
include "standalone/planes.pxi"
include "standalone/peak.pxi"


cdef extern const CType* catalogue[]  # write_catalogue.py makes it

CATALOGUE = PyCapsule_New(<void*>catalogue, NULL, NULL)
VECTOR_LANES = LANES
PANEL_WIDTH = PANEL
DENSE_BLOCK = DENSE_PITCH
DENSE_ROWS = DENSE_ROUNDING
FLAT_CHUNK_SIZE = FLAT_CHUNK
SPECTRUM_FRAMES = FRAMES_AT_ONCE
MULTIPLIES_PAIRS = <bint>HAS_PAIRS
