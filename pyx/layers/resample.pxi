# Weighted sums of the pixels that taps list.

cdef enum:
    LONGEST_RUN = 256  # of taps that are added one after the other; a longer one would drift


cdef struct Patch:
    # Some of the taps of one output pixel, for one vector of channels.
    const stored* x
    Py_ssize_t lanes, first_row, end_row, first_col, end_col


cdef inline vec sum_patch(const Line* line, Patch p) noexcept nogil:
    cdef vec total = vzero(), across
    cdef Py_ssize_t r, k
    for r in range(p.first_row, p.end_row):
        across = vzero()
        for k in range(p.first_col, p.end_col):
            across += line.col_taps[k].weight * mload(p.x + tapped(line, r, k, line.channels), p.lanes)
        total += line.row_taps[r].weight * across
    return total


cdef vec sum_by_halves(const Line* line, Patch p) noexcept nogil:
    cdef Patch rest = p
    if p.end_row - p.first_row > LONGEST_RUN:
        p.end_row = rest.first_row = (p.first_row + p.end_row) // 2
    elif p.end_col - p.first_col > LONGEST_RUN:
        p.end_col = rest.first_col = (p.first_col + p.end_col) // 2
    else:
        return sum_patch(line, p)
    return sum_by_halves(line, p) + sum_by_halves(line, rest)


cdef public struct Resample:
    # A weighted sum of the tapped pixels, or `fill` where there are none: averages, upsampling, padding.
    Gather base
    const stored* x
    stored* y
    Epilogue epilogue
    PartialSums partial_sums  # optional
    real fill


cdef public Py_ssize_t Resample_tasks(const Resample* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void Resample_run(const Resample* k, const Task* task) noexcept nogil:
    cdef Chunk rest = find_chunk(k.base.rows, task)
    cdef Line line
    while next_line(&k.base, &rest, &line):
        resample_line(k, line)
    finish_chunk(&k.epilogue, &k.partial_sums, k.y, k.base.rows, task)


cdef void resample_line(const Resample* k, Line line) noexcept nogil:
    cdef const stored* x = k.x
    cdef Py_ssize_t col, c, channels = line.channels
    cdef Patch patch
    cdef vec total
    for col in range(line.first_col, line.end_col):
        for c from 0 <= c < channels by LANES:
            patch = Patch(x + c, channels - c, 0, line.row_count, line.col_starts[col], line.col_starts[col + 1])
            if line.row_count == 0 or patch.first_col == patch.end_col:
                total = vsplat(k.fill)
            elif max(line.row_count, patch.end_col - patch.first_col) <= LONGEST_RUN:
                total = sum_patch(&line, patch)
            else:
                total = sum_by_halves(&line, patch)
            finish_one(&k.epilogue, total, k.y, line.target + col * channels, c, channels)
