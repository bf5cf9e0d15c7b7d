# cython: language_level=3, cdivision=True
"""Every int8 kernel, compiled once per instruction set. It is a module like kernels.pyx, and is loaded on first use.

Sums of products are exact, and each step in float is rounded on its own, so all builds give the same bits.
"""

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY, M_2_SQRTPI, M_SQRT1_2, M_SQRT2, NAN
from libc.stdint cimport int8_t, int32_t, uint8_t, uint64_t
from libc.string cimport memset

from simd cimport *
from simd_int8 cimport *

include "core/kernel.pxi"
include "core/tasks.pxi"
include "core/regions.pxi"
include "core/loops.pxi"
include "core/taps.pxi"
include "layers/curves.pxi"
include "conv/lookahead.pxi"
include "conv/boxes.pxi"

include "int8/epilogue.pxi"
include "int8/sums.pxi"
include "int8/tile.pxi"
include "int8/staging.pxi"
include "int8/conv.pxi"
include "int8/winograd.pxi"
include "int8/arithmetic.pxi"
include "int8/averages.pxi"
include "int8/copy.pxi"
include "int8/pool.pxi"
include "int8/peak.pxi"


cdef extern const CType* catalogue[]  # write_catalogue.py makes it

CATALOGUE = PyCapsule_New(<void*>catalogue, NULL, NULL)
VECTOR_LANES = LANES
PANEL_WIDTH = PANEL
CELLS_PER_WORD = WORD_CELLS
CELLS_ARE_CODES = <bint>(WORD_CELLS == 4 and CELL_SHIFT == 0)
