# The strided copy for codes. It takes the loops of layers/copy.pxi.

cdef inline void copy_codes(const uint8_t* x, uint8_t* y, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, at
    if count <= VECTOR_BYTES:
        copy_few(y, x, count)
        return
    for i from 0 <= i < count by VECTOR_BYTES:
        at = min(i, count - VECTOR_BYTES)  # the last vector overlaps the one before
        bstore(y + at, bload(x + at, VECTOR_BYTES), VECTOR_BYTES)


cdef inline void weave(
    const uint8_t* x, Py_ssize_t pitch, uint8_t* y, Py_ssize_t planes, Py_ssize_t count
) noexcept nogil:
    """A few planes into pixels. For a constant number of them, the compiler finds the shuffles."""
    cdef Py_ssize_t i, plane
    for i in range(count):
        for plane in range(planes):
            y[i * planes + plane] = x[plane * pitch + i]


cdef inline void copy_each(const uint8_t* x, uint8_t* y, Loop inner, Loop outer) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(outer.size):
        for j in range(inner.size):
            y[i * outer.other_step + j * inner.other_step] = x[i * outer.step + j * inner.step]


cdef void copy_block(const uint8_t* x, uint8_t* y, Loop inner, Loop outer) noexcept nogil:
    """x takes the loops' steps, and y their other steps."""
    cdef bint weaves = inner.other_step == 1 and outer.step == 1 and inner.size == outer.other_step
    cdef Py_ssize_t i
    if inner.other_step == 1 and inner.step == 1:
        for i in range(outer.size):
            copy_codes(x + i * outer.step, y + i * outer.other_step, inner.size)
    elif weaves and inner.size == 2:
        weave(x, inner.step, y, 2, outer.size)
    elif weaves and inner.size == 3:
        weave(x, inner.step, y, 3, outer.size)
    elif inner.size < outer.size:
        copy_each(x, y, outer, inner)
    else:
        copy_each(x, y, inner, outer)


cdef void copy_box(const uint8_t* x, uint8_t* y, const Loop* loops, Py_ssize_t levels) noexcept nogil:
    cdef Loop last = loops[levels - 1]
    cdef Py_ssize_t i
    if levels == 2:
        copy_block(x, y, loops[0], last)
        return
    for i in range(last.size):
        copy_box(x + i * last.step, y + i * last.other_step, loops, levels - 1)


cdef public struct CopyCodes:
    const uint8_t* x
    uint8_t* y
    Py_ssize_t x_first, y_first
    Py_ssize_t levels
    Loop loops[16]


cdef public Py_ssize_t CopyCodes_tasks(const CopyCodes* k, const Pass* now) noexcept nogil:
    return count_loop_boxes(k.loops, k.levels, now)


cdef public void CopyCodes_run(const CopyCodes* k, const Task* task) noexcept nogil:
    cdef Loop box[16]
    cdef Offsets at = find_loop_box(k.loops, k.levels, task, box)
    copy_box(k.x + k.x_first + at.x, k.y + k.y_first + at.other, box, k.levels)
