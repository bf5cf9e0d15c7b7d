# Kernels that pick codes by taps. Winners are kept as in layers/pool.pxi, for windows of up to 256 cells.

cdef public struct Pick:
    # Their base. An output cell with nothing to pick gets `fill`.
    Gather base
    const uint8_t* x
    uint8_t* y
    Py_ssize_t fill


cdef enum Picking:
    LARGEST
    LARGEST_AND_WINNER
    RETURNED


cdef inline void pick_vector(
    Pick k, const Line* line, Py_ssize_t col, Py_ssize_t channel, uint8_t* winners, Picking kind
) noexcept nogil:
    cdef Py_ssize_t r, t, at, first = line.col_starts[col], end = line.col_starts[col + 1]
    cdef Py_ssize_t count = line.channels - channel, own = line.target + col * line.channels + channel
    cdef octets result = bsplat(k.fill if kind == RETURNED or line.row_count == 0 or first == end else 0)
    cdef octets codes, tap, winner
    if kind == LARGEST_AND_WINNER:
        winner = bsplat(tap_number(line, 0, first))
    for r in range(line.row_count):
        for t in range(first, end):
            at, tap = tapped(line, r, t, line.channels) + channel, bsplat(tap_number(line, r, t))
            codes = bload(k.x + at, count)
            if kind == RETURNED:
                result = bselect(bequal(bload(winners + at, count), tap), codes, result)
                continue
            if kind == LARGEST_AND_WINNER:
                winner = bselect(bequal(bmax(result, codes), result), winner, tap)
            result = bmax(result, codes)
    bstore(k.y + own, result, count)
    if kind == LARGEST_AND_WINNER:
        bstore(winners + own, winner, count)


cdef inline void pick_chunk(Pick k, const Task* task, uint8_t* winners, Picking kind) noexcept nogil:
    cdef Chunk rest = find_chunk(k.base.rows, task)
    cdef Py_ssize_t col, c, last = max(k.base.rows.width - VECTOR_BYTES, 0)
    cdef Line line
    while next_line(&k.base, &rest, &line):
        for col in range(line.first_col, line.end_col):
            for c from 0 <= c < line.channels by VECTOR_BYTES:
                pick_vector(k, &line, col, min(c, last), winners, kind)  # the last vector overlaps the one before


cdef public struct MaxPoolCodes:
    # The largest code of each window, and the first of equals wins. With one tap each, it pads and upsamples.
    Pick base
    uint8_t* winners  # optional


cdef public Py_ssize_t MaxPoolCodes_tasks(const MaxPoolCodes* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.base.rows, now)


cdef public void MaxPoolCodes_run(const MaxPoolCodes* k, const Task* task) noexcept nogil:
    if k.winners:
        pick_chunk(k.base, task, k.winners, LARGEST_AND_WINNER)
    else:
        pick_chunk(k.base, task, NULL, LARGEST)


cdef public struct UnpoolCodes:
    # Returns each window's code to its winner, along reversed taps. Of windows that share one, the last stays.
    Pick base
    const uint8_t* winners


cdef public Py_ssize_t UnpoolCodes_tasks(const UnpoolCodes* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.base.rows, now)


cdef public void UnpoolCodes_run(const UnpoolCodes* k, const Task* task) noexcept nogil:
    pick_chunk(k.base, task, <uint8_t*>k.winners, RETURNED)
