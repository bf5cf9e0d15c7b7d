# The machine's limit, for the benchmark to compare with: multiply-adds that never touch memory.

def spin_multiply_adds(Py_ssize_t rounds, int threads):
    """Returns the number of floating-point operations done, and a checksum that keeps them from being dropped."""
    cdef Py_ssize_t worker
    cdef double checksum = 0
    for worker in prange(threads, nogil=True, num_threads=threads, schedule="static"):
        checksum += spin(rounds, 1 / (worker + 2.0))
    return 2 * rounds * threads * TILE_SUMS * LANES, checksum


cdef real spin(Py_ssize_t rounds, real factor) noexcept nogil:
    cdef vec sums[TILE_SUMS]
    cdef Py_ssize_t _, i
    for i in range(TILE_SUMS):
        sums[i] = vsplat(i)
    for _ in range(rounds):
        for i in range(TILE_SUMS):
            sums[i] = sums[i] * factor + factor
    for i in range(1, TILE_SUMS):
        sums[0] += sums[i]
    return vsum(sums[0])
