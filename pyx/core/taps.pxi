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
