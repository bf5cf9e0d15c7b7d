# Random numbers that are a hash of a key and a counter, and so the same on any machine and in any order.

cdef inline uint64_t mix_keys(uint64_t key, uint64_t counter) noexcept nogil:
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
