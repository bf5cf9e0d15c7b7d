# Fetching what a task will need next, a little in every turn of a tile's loop, so that the wait hides behind the sums.

cdef enum:
    MOST_RANGES = 6  # the weights, the input, an epilogue's three maps and the partner of the partial sums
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
    bint insists  # they are far out in memory, so that fetching them is worth holding the tile up


cdef inline void reset_lookahead(Lookahead* ahead, bint insists) noexcept nogil:
    ahead.count, ahead.insists = 0, insists


cdef inline void expect(Lookahead* ahead, Range values) noexcept nogil:
    if values.size > 0:
        ahead.starts[ahead.count], ahead.sizes[ahead.count] = <const char*>values.start, values.size
        ahead.count += 1


cdef inline void spread_over(Lookahead* ahead, Py_ssize_t multiply_adds) noexcept nogil:
    cdef Py_ssize_t i, size = 0
    for i in range(ahead.count):
        size += ahead.sizes[i]
    ahead.pace = <float>size / max(multiply_adds, 1)


cdef inline Stream take_stream(Lookahead* ahead, Py_ssize_t turns, Py_ssize_t work) noexcept nogil:
    """The next piece, for a tile with so many multiply-adds. With nothing left, it stays on a line that is cached.

    A turn fetches a line at most. What is due beyond that, as in a shallow product, is asked for at once or left.
    """
    if ahead.count == 0 or not (turns or ahead.insists):
        return Stream(<const char*>ahead, 0)
    cdef Py_ssize_t top = ahead.count - 1, due = min(<Py_ssize_t>(ahead.pace * work) + 1, ahead.sizes[top])
    cdef Stream stream = Stream(ahead.starts[top], CACHE_LINE)
    while ahead.insists and due > turns * CACHE_LINE:
        advance(&stream)
        due -= CACHE_LINE
    stream.step = min(<Py_ssize_t>(<float>due / max(turns, 1)) + 1, <Py_ssize_t>CACHE_LINE)
    ahead.sizes[top] -= stream.at + stream.step * turns - ahead.starts[top]
    ahead.starts[top] = stream.at + stream.step * turns
    if ahead.sizes[top] <= 0:
        ahead.count = top
    return stream


cdef inline void advance(Stream* stream) noexcept nogil:
    prefetch(stream.at)
    stream.at += stream.step
