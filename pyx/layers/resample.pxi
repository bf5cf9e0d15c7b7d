# Kernels whose output pixels gather from input pixels that two tables list, one table per axis.
# pytiml/_ir/axis_taps.py makes the tables. Reversing them gives the gradient, so nothing ever scatters.

cdef public struct Tap:
    int32_t source  # the input row or column
    int32_t number  # a row's and a column's add up to the cell's number within a window
    real weight


cdef struct Line:
    # One stretch of an output row, and the taps of that row.
    Py_ssize_t first_col, end_col, channels
    Py_ssize_t target  # the offset of the row's column 0
    Py_ssize_t source  # the offset of the input image
    Py_ssize_t source_pitch  # from one input row to the next
    const Tap* row_taps
    Py_ssize_t row_count
    const Tap* col_taps
    const int32_t* col_starts


cdef inline Py_ssize_t tapped(const Line* line, Py_ssize_t r, Py_ssize_t k, Py_ssize_t channels) noexcept nogil:
    """The offset of the input pixel that row tap r and column tap k meet at."""
    return line.source + line.row_taps[r].source * line.source_pitch + line.col_taps[k].source * channels


cdef inline int32_t tap_number(const Line* line, Py_ssize_t r, Py_ssize_t k) noexcept nogil:
    return line.row_taps[r].number + line.col_taps[k].number


cdef public struct Gather:
    # The base of these kernels. Along each axis, output cell i owns taps[starts[i]:starts[i + 1]].
    const real* x
    real* y
    Rows rows
    const Tap* row_taps
    const Tap* col_taps
    const int32_t* row_starts
    const int32_t* col_starts
    Py_ssize_t cols  # of y
    Py_ssize_t source_rows, source_cols, source_channels


cdef inline bint next_line(const Gather* k, Chunk* rest, Line* line) noexcept nogil:
    """Takes the next stretch of an output row from what is left of a chunk. False if nothing is."""
    if rest.first == rest.end:
        return False
    cdef Py_ssize_t row = rest.first % k.rows.per_image // k.cols
    line.channels, line.source_pitch = k.rows.width, k.source_cols * k.source_channels
    line.first_col = rest.first % k.cols
    line.end_col = min(k.cols, line.first_col + rest.end - rest.first)
    line.target = (rest.first - line.first_col) * k.rows.width
    line.source = rest.first // k.rows.per_image * k.source_rows * line.source_pitch
    line.row_taps, line.row_count = k.row_taps + k.row_starts[row], k.row_starts[row + 1] - k.row_starts[row]
    line.col_taps, line.col_starts = k.col_taps, k.col_starts
    rest.first += line.end_col - line.first_col
    return True


cdef enum:
    LONGEST_RUN = 256  # of taps that are added one after the other; a longer one would drift


cdef struct Patch:
    # Some of the taps of one output pixel, for one vector of channels.
    const real* x
    Py_ssize_t lanes, first_row, end_row, first_col, end_col


cdef inline vec sum_patch(const Line* line, Patch p) noexcept nogil:
    cdef vec total = vzero(), across
    cdef Py_ssize_t r, k
    for r in range(p.first_row, p.end_row):
        across = vzero()
        for k in range(p.first_col, p.end_col):
            across += line.col_taps[k].weight * vload_part(p.x + tapped(line, r, k, line.channels), p.lanes)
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
    finish_chunk(&k.epilogue, &k.partial_sums, k.base.y, k.base.rows, task)


cdef void resample_line(const Resample* k, Line line) noexcept nogil:
    cdef const real* x = k.base.x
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
            finish_one(&k.epilogue, total, k.base.y, line.target + col * channels, c, channels)
