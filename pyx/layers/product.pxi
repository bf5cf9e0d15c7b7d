# The matrix product of two maps, on the register tile.

cdef public struct MultiplyMaps:
    # y = x times other, for each of an image's `matrices`, which the loops find. A task computes one chunk of the rows
    # and one panel of the columns. The other is packed into scratch, a block at a time, and so is a narrow x.
    const stored* x
    const stored* other
    stored* y
    Loop down, across, depth
    Py_ssize_t matrices, levels, block_size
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
    cdef real* block = panel + k.depth.chunk * k.across.chunk  # of x, and then the unfinished sums
    cdef real* sums = block + NARROW_MAPS * k.down.chunk * k.depth.chunk
    cdef Py_ssize_t* steps = <Py_ssize_t*>(block + k.block_size)
    cdef Py_ssize_t* sources = steps + k.depth.chunk
    cdef Py_ssize_t* targets = sources + rows
    cdef Py_ssize_t* held = targets + rows
    cdef const stored* x = k.x + at.x + row * k.down.step
    cdef Epilogue epilogue = plain_store()
    cdef Lookahead ahead
    cdef Product p = Product(
        a=block, row_offsets=sources, depth_offsets=steps, b=panel, b_pitch=whole_vectors(width), epilogue=&epilogue,
        y=k.y, target_offsets=targets, channel=col, rows=rows, depth=0, width=width, resumed=NULL,
        resumed_offsets=held, form=DENSE, ahead=&ahead,
    )
    reset_lookahead(&ahead, False)
    for i in range(k.depth.chunk):
        steps[i] = i * (1 if NARROW_MAPS else k.depth.step)
    for i in range(rows):
        sources[i] = i * (k.depth.chunk if NARROW_MAPS else k.down.step)
        targets[i] = (matrix * k.down.size + row + i) * k.across.size
        held[i] = i * k.across.chunk - col if NARROW_MAPS else targets[i]
    if not NARROW_MAPS:
        sums = floats_at(k.y)
    if width < p.b_pitch:
        clear(panel, k.depth.chunk * p.b_pitch)
    for first from 0 <= first < k.depth.size by k.depth.chunk:
        p.depth = min(k.depth.chunk, k.depth.size - first)
        if NARROW_MAPS:
            copy_block(
                x + first * k.depth.step,
                as_stored(block),
                Loop(p.depth, k.depth.step, 1, 0),
                Loop(rows, k.down.step, k.depth.chunk, 0),
            )
        else:
            p.a = floats_at(x + first * k.depth.step)
        copy_block(
            k.other + at.other + first * k.depth.other_step + col * k.across.other_step,
            as_stored(panel),
            Loop(width, k.across.other_step, 1, 0),
            Loop(p.depth, k.depth.other_step, p.b_pitch, 0),
        )
        p.y, p.target_offsets = k.y, targets
        if first + p.depth < k.depth.size:
            p.y, p.target_offsets = as_stored(sums), held
        multiply(&p)
        p.resumed = sums
