# Random numbers that are a hash of a key and a counter, and so the same on any machine and in any order.

from libc.math cimport M_PI, cos, log, sqrt
from libc.stdint cimport uint32_t


cpdef inline uint64_t mix_keys(uint64_t key, uint64_t counter) noexcept nogil:
    """A new random key for each `counter`: SplitMix64's output function."""
    key += (counter + 1) * 0x9E3779B97F4A7C15ULL
    key = (key ^ (key >> 30)) * 0xBF58476D1CE4E5B9ULL
    key = (key ^ (key >> 27)) * 0x94D049BB133111EBULL
    return key ^ (key >> 31)


cdef inline uint32_t random_bits(uint64_t key, uint32_t element) noexcept nogil:
    """32-bit arithmetic only, so that loops over it vectorise."""
    cdef uint32_t bits = (element + <uint32_t>key) * 0x9E3779B1U
    bits = (bits ^ (bits >> 16) ^ <uint32_t>(key >> 32)) * 0x85EBCA6BU
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U
    return bits ^ (bits >> 16)


def draw_values(real[::1] values, uint64_t key, uint64_t first, bint normal, double scale):
    """A stream's values from number `first` on: uniform within ±`scale`, or `normal` by Box and Muller's method."""
    cdef Py_ssize_t i
    cdef uint64_t bits
    cdef double high, low
    with nogil:
        for i in range(values.shape[0]):
            bits = mix_keys(key, first + i)
            high, low = (<uint32_t>(bits >> 32) + 0.5) / 4294967296.0, <uint32_t>bits / 4294967296.0
            values[i] = scale * (sqrt(-2 * log(high)) * cos(2 * M_PI * low) if normal else 2 * high - 1)
