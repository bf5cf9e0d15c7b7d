# The strided copy, which transposes, slices, joins and repeats maps. pytiml/_ir/views.py works out its loops.

cdef inline void weave(
    const stored* x, Py_ssize_t pitch, stored* y, Py_ssize_t planes, Py_ssize_t count
) noexcept nogil:
    """Two or three planes into pixels, for which a square's transpose would move mostly nothing."""
    cdef Py_ssize_t i, j, at
    cdef vec first, second
    cdef vec woven[3]
    for i from 0 <= i < count by LANES:
        at = min(i, count - LANES)  # the last vector overlaps the one before
        first, second = mload(x + at, LANES), mload(x + pitch + at, LANES)
        if planes == 2:
            mstore(y + 2 * at, vzip_low(first, second), LANES)
            mstore(y + 2 * at + LANES, vzip_high(first, second), LANES)
        else:
            vweave(woven, first, second, mload(x + 2 * pitch + at, LANES))
            for j in range(3):
                mstore(y + 3 * at + j * LANES, woven[j], LANES)


cdef void copy_block(const stored* x, stored* y, Loop inner, Loop outer) noexcept nogil:
    """x takes the loops' steps, and y their other steps."""
    cdef Py_ssize_t i, j
    cdef vec value
    if inner.other_step == 1 and inner.step == 1:
        copy_rows(read_only(x, outer.step), Matrix(y, outer.other_step), outer.size, inner.size)
    elif inner.other_step == 1 and inner.step == 0:
        for i in range(outer.size):
            value = vsplat(mget(x + i * outer.step))
            for j from 0 <= j < inner.size by LANES:
                mstore(y + i * outer.other_step + j, value, inner.size - j)
    elif inner.other_step == 1 and outer.step == 1 and 2 <= inner.size == outer.other_step <= 3 and outer.size >= LANES:
        weave(x, inner.step, y, inner.size, outer.size)
    elif inner.other_step == 1 and outer.step == 1 and 4 * min(inner.size, outer.size) > LANES:
        transpose(read_only(x, inner.step), Matrix(y, outer.other_step), inner.size, outer.size)
    else:
        if inner.size < outer.size:
            inner, outer = outer, inner
        for i in range(outer.size):
            for j in range(inner.size):
                mset(y + i * outer.other_step + j * inner.other_step, mget(x + i * outer.step + j * inner.step))


cdef void copy_box(const stored* x, stored* y, const Loop* loops, Py_ssize_t levels) noexcept nogil:
    cdef Loop last = loops[levels - 1]
    cdef Py_ssize_t i
    if levels == 2:
        copy_block(x, y, loops[0], last)
        return
    for i in range(last.size):
        copy_box(x + i * last.step, y + i * last.other_step, loops, levels - 1)


cdef public struct Copy:
    const stored* x
    stored* y
    Py_ssize_t x_first, y_first
    Py_ssize_t levels
    Loop loops[16]


cdef public Py_ssize_t Copy_tasks(const Copy* k, const Pass* now) noexcept nogil:
    return count_loop_boxes(k.loops, k.levels, now)


cdef public void Copy_run(const Copy* k, const Task* task) noexcept nogil:
    cdef Loop box[16]
    cdef Offsets at = find_loop_box(k.loops, k.levels, task, box)
    copy_box(k.x + k.x_first + at.x, k.y + k.y_first + at.other, box, k.levels)
