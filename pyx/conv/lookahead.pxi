# Fetching what a task will need next, a little in every turn of a tile's loop, so that the wait hides behind the sums.

cdef enum:
    CACHE_LINE = 64
    MOST_RANGES = 5  # the weights, the input, and an epilogue's three maps
    RANGE_BYTES = 320 * 1024  # more would push out what is in use


cdef struct Range:
    const void* start
    Py_ssize_t size  # in bytes


cdef inline Range float_range(const real* start, Py_ssize_t count) noexcept nogil:
    return Range(start, count * sizeof(real))


cdef struct Stream:
    const char* at
    Py_ssize_t step  # bytes per turn


cdef struct Lookahead:
    # A stack of ranges: the last one added is fetched first.
    const char* starts[MOST_RANGES]
    Py_ssize_t sizes[MOST_RANGES]
    Py_ssize_t count
    float pace  # bytes per multiply-add of vectors


cdef inline void reset_lookahead(Lookahead* ahead) noexcept nogil:
    ahead.count = 0


cdef inline void expect(Lookahead* ahead, Range values) noexcept nogil:
    if values.size > 0:
        ahead.starts[ahead.count], ahead.sizes[ahead.count] = <const char*>values.start, values.size
        ahead.count += 1


cdef inline void spread_over(Lookahead* ahead, Py_ssize_t multiply_adds) noexcept nogil:
    cdef Py_ssize_t i, size = 0
    for i in range(ahead.count):
        size += ahead.sizes[i]
    ahead.pace = <float>size / max(multiply_adds, 1)


cdef inline Stream take_stream(Lookahead* ahead, Py_ssize_t turns, Py_ssize_t sums) noexcept nogil:
    """The next piece, for a tile of so many sums. With nothing left, it stays on a line that is cached."""
    if ahead.count == 0:
        return Stream(<const char*>ahead, 0)
    cdef Py_ssize_t top = ahead.count - 1
    cdef Stream stream = Stream(ahead.starts[top], min(<Py_ssize_t>(ahead.pace * sums) + 1, <Py_ssize_t>CACHE_LINE))
    ahead.starts[top] += stream.step * turns
    ahead.sizes[top] -= stream.step * turns
    if ahead.sizes[top] <= 0:
        ahead.count = top
    return stream


cdef inline void advance(Stream* stream) noexcept nogil:
    prefetch(stream.at)
    stream.at += stream.step
