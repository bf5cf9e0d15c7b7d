# Nested loops over two operands with any strides.

cdef public struct Loop:
    # One level of a walk over two operands. In a list, the innermost comes first, and the last is the batch.
    Py_ssize_t size, step, other_step
    Py_ssize_t chunk  # turns per task


cdef struct Offsets:
    Py_ssize_t x, other


cdef inline Offsets find_offsets(const Loop* loops, Py_ssize_t levels, Py_ssize_t turn) noexcept nogil:
    """Where two operands are at that turn of all the loops together."""
    cdef Offsets at = Offsets(0, 0)
    cdef Py_ssize_t level
    for level in range(levels - 1):
        at.x += turn % loops[level].size * loops[level].step
        at.other += turn % loops[level].size * loops[level].other_step
        turn //= loops[level].size
    return Offsets(at.x + turn * loops[levels - 1].step, at.other + turn * loops[levels - 1].other_step)


cdef inline Py_ssize_t count_loop_boxes(const Loop* loops, Py_ssize_t levels, const Pass* now) noexcept nogil:
    """A box is one chunk of each loop."""
    cdef Py_ssize_t level, boxes = ceil_div(now.batch, loops[levels - 1].chunk)
    for level in range(levels - 1):
        boxes *= ceil_div(loops[level].size, loops[level].chunk)
    return boxes


cdef inline Offsets find_loop_box(const Loop* loops, Py_ssize_t levels, const Task* task, Loop* box) noexcept nogil:
    """Writes the loops of the task's box, and returns where it starts."""
    cdef Offsets at = Offsets(0, 0)
    cdef Loop loop
    cdef Py_ssize_t level, first, chunks, rest = task.number
    for level in range(levels):
        loop = loops[level]
        if level == levels - 1:
            loop.size = task.now.batch
        chunks = ceil_div(loop.size, loop.chunk)
        first, rest = rest % chunks * loop.chunk, rest // chunks
        at = Offsets(at.x + first * loop.step, at.other + first * loop.other_step)
        loop.size = min(loop.chunk, loop.size - first)
        box[level] = loop
    return at
