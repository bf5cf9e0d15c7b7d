# Fetching what a task will need next, a little in every turn of a tile's loop, so that the wait hides behind the sums.

cdef enum:
    CACHE_LINE = 64
    MOST_RANGES = 7  # the weights, the input, an epilogue's four maps and the partner of the partial sums
    PACE_BITS = 8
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
    Py_ssize_t pace  # bytes per multiply-add of vectors, with PACE_BITS behind the point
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
    ahead.pace = <Py_ssize_t>(<float>(size << PACE_BITS) / max(multiply_adds, 1)) + 1


cdef inline Stream take_stream(Lookahead* ahead, Py_ssize_t turns, Py_ssize_t sums, bint in_loop) noexcept nogil:
    """The next piece, for a tile with so many sums in a turn. With nothing left, it stays on a line that is cached.

    Its loop fetches a line in each turn at most. What is due beyond that is asked for at once, or left.
    """
    if ahead.count == 0 or not (in_loop or ahead.insists):
        return Stream(<const char*>ahead, 0)
    cdef Py_ssize_t top = ahead.count - 1, due = (ahead.pace * sums >> PACE_BITS) + 1, taken = 0
    cdef Py_ssize_t step = min(due, <Py_ssize_t>CACHE_LINE) if in_loop else 0
    cdef const char* start = ahead.starts[top]
    while ahead.insists and taken < min((due - step) * turns, ahead.sizes[top]):
        prefetch(start + taken)
        taken += CACHE_LINE
    ahead.starts[top] += taken + step * turns
    ahead.sizes[top] -= taken + step * turns
    if ahead.sizes[top] <= 0:
        ahead.count = top
    return Stream(start + taken, step)


cdef inline void advance(Stream* stream) noexcept nogil:
    prefetch(stream.at)
    stream.at += stream.step
