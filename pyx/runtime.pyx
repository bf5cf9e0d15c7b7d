# cython: language_level=3, cdivision=True
"""What an exported library needs around the kernels. It never becomes a module: write_plain_c.py takes its C."""

from libc.stdint cimport int16_t, int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

include "core/kernel.pxi"
include "core/random.pxi"
include "running/team.pxi"
include "running/step.pxi"
include "running/frames.pxi"
