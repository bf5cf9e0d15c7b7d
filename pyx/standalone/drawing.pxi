# The first values of parameters.

cdef public struct DrawValues:
    # A stream's values from number `first` on: uniform within ±`scale`, or `normal` by Box and Muller's method.
    real* values
    Py_ssize_t count
    uint64_t key, first
    double scale
    bint normal


cdef public Py_ssize_t DrawValues_tasks(const DrawValues* k, const Pass* now) noexcept nogil:
    return 1


cdef public void DrawValues_run(const DrawValues* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint64_t bits
    cdef double high, low
    for i in range(k.count):
        bits = mix_keys(k.key, k.first + i)
        high, low = (<uint32_t>(bits >> 32) + 0.5) / 4294967296.0, <uint32_t>bits / 4294967296.0
        k.values[i] = k.scale * (sqrt(-2 * log(high)) * cos(2 * M_PI * low) if k.normal else 2 * high - 1)
