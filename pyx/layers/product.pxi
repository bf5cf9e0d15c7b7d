# The matrix product of two maps, on the register tile.

cdef public struct MultiplyMaps:
    # y = x times other, for each of an image's `matrices`, which the loops find. A task computes one chunk of the rows
    # and one panel of the columns. x is read where it is, and the other is packed into scratch, a block at a time.
    const real* x
    const real* other
    real* y
    Loop down, across, depth
    Py_ssize_t matrices, levels
    Loop loops[16]


cdef public Py_ssize_t MultiplyMaps_tasks(const MultiplyMaps* k, const Pass* now) noexcept nogil:
    return now.batch * k.matrices * ceil_div(k.down.size, k.down.chunk) * ceil_div(k.across.size, k.across.chunk)


cdef public void MultiplyMaps_run(const MultiplyMaps* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t bands = ceil_div(k.down.size, k.down.chunk), panels = ceil_div(k.across.size, k.across.chunk)
    cdef Py_ssize_t matrix = task.number // (bands * panels), i, first
    cdef Py_ssize_t row = task.number // panels % bands * k.down.chunk, col = task.number % panels * k.across.chunk
    cdef Py_ssize_t rows = min(k.down.chunk, k.down.size - row), width = min(k.across.chunk, k.across.size - col)
    cdef Offsets at = find_offsets(k.loops, k.levels, matrix)
    cdef real* panel = <real*>task.scratch
    cdef Py_ssize_t* steps = <Py_ssize_t*>(panel + k.depth.chunk * k.across.chunk)
    cdef Py_ssize_t* sources = steps + k.depth.chunk
    cdef Py_ssize_t* targets = sources + rows
    cdef Epilogue epilogue = plain_store()
    cdef Lookahead ahead
    cdef Product p = Product(
        a=NULL, row_offsets=sources, depth_offsets=steps, b=panel, b_pitch=whole_vectors(width), epilogue=&epilogue,
        y=k.y, target_offsets=targets, channel=col, rows=rows, depth=0, width=width, resumes=False, depthwise=False,
        ahead=&ahead,
    )
    reset_lookahead(&ahead)
    for i in range(k.depth.chunk):
        steps[i] = i * k.depth.step
    for i in range(rows):
        sources[i], targets[i] = (row + i) * k.down.step, (matrix * k.down.size + row + i) * k.across.size
    if width < p.b_pitch:
        clear(panel, k.depth.chunk * p.b_pitch)
    for first from 0 <= first < k.depth.size by k.depth.chunk:
        p.a, p.depth, p.resumes = k.x + at.x + first * k.depth.step, min(k.depth.chunk, k.depth.size - first), first > 0
        copy_block(
            k.other + at.other + first * k.depth.other_step + col * k.across.other_step,
            panel,
            Loop(width, k.across.other_step, 1, 0),
            Loop(p.depth, k.depth.other_step, p.b_pitch, 0),
        )
        multiply(&p)
