# The squared distance from each pixel to the nearest of many stored points, on the register tile.
#
# |x - m|² is |x|² - 2 (x·m - |m|²/2), so the nearest point has the largest product, after a bias. The products of one
# panel of points stay in scratch, and only their maxima are kept.

cdef public struct Nearest:
    # A task takes one chunk of the rows and one segment of the points. y is [row][segment].
    const stored* x
    const real* points  # in panels, as weights are
    stored* y
    Rows rows
    Py_ssize_t count, panel, segment  # of points; a segment has whole panels


cdef public Py_ssize_t Nearest_tasks(const Nearest* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now) * ceil_div(k.count, k.segment)


cdef inline void minus_half_norms(const real* panel, Py_ssize_t depth, Py_ssize_t width, real* bias) noexcept nogil:
    """Lanes beyond the width get minus infinity, so that they never win."""
    cdef Py_ssize_t i, j, pitch = whole_vectors(width)
    cdef vec total, value
    for j from 0 <= j < width by LANES:
        total = vzero()
        for i in range(depth):
            value = vload(panel + i * pitch + j)
            total += value * value
        vstore(bias + j, vselect(vfirst(width - j), total * vsplat(-0.5), vsplat(-INFINITY)))


cdef public void Nearest_run(const Nearest* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t segments = ceil_div(k.count, k.segment), segment = task.number % segments, depth = k.rows.width
    cdef Py_ssize_t row = task.number // segments * k.rows.chunk, pitch = whole_vectors(depth), first, i, j
    cdef Py_ssize_t rows = min(k.rows.chunk, task.now.batch * k.rows.per_image - row)
    cdef Py_ssize_t end = min((segment + 1) * k.segment, k.count)
    cdef real* block = <real*>task.scratch
    cdef real* products = block + k.rows.chunk * pitch
    cdef real* best = products + k.rows.chunk * k.panel
    cdef real* bias = best + k.rows.chunk * LANES
    cdef Py_ssize_t* steps = <Py_ssize_t*>(bias + k.panel)
    cdef Py_ssize_t* sources = steps + depth
    cdef Py_ssize_t* targets = sources + rows
    cdef vec value, norm
    cdef Epilogue epilogue = plain_store()
    cdef Lookahead ahead
    cdef Product p = Product(
        a=block, row_offsets=sources, depth_offsets=steps, b=NULL, b_pitch=0, epilogue=&epilogue,
        y=as_stored(products), target_offsets=targets, channel=0, rows=rows, depth=depth, width=0, resumed=NULL,
        resumed_offsets=NULL, form=DENSE, ahead=&ahead,
    )
    reset_lookahead(&ahead, False)
    for j in range(depth):
        steps[j] = j
    for i in range(rows):
        sources[i], targets[i] = i * pitch, i * k.panel
        vstore(best + i * LANES, vsplat(-INFINITY))
        for j from 0 <= j < depth by LANES:
            vstore(block + i * pitch + j, mload(k.x + (row + i) * depth + j, depth - j))

    for first from segment * k.segment <= first < end by k.panel:
        p.b, p.width = k.points + first * depth, whole_vectors(min(k.panel, end - first))
        p.b_pitch = p.width
        minus_half_norms(p.b, depth, min(k.panel, end - first), bias)
        multiply(&p)
        for i in range(rows):
            value = vload(best + i * LANES)
            for j from 0 <= j < p.width by LANES:
                value = vmax(value, vload(products + i * k.panel + j) + vload(bias + j))
            vstore(best + i * LANES, value)

    for i in range(rows):
        norm = vzero()
        for j from 0 <= j < depth by LANES:
            norm += vload(block + i * pitch + j) * vload(block + i * pitch + j)
        value = vsplat(vsum(norm)) - across_lanes(MAXIMUM, vload(best + i * LANES)) * vsplat(2)
        mstore(k.y + (row + i) * segments + segment, vmax(value, vzero()), 1)
