# Averages and interpolation in int8.

cdef public struct Int8Resample:
    # A weighted sum of the tapped pixels, or `fill` where there are none.
    Gather base
    Operand x
    Int8Epilogue epilogue
    real fill


cdef struct Patch:
    # The taps of one output pixel.
    Operand x
    Line line
    Py_ssize_t first_col, end_col
    real fill


cdef public Py_ssize_t Int8Resample_tasks(const Int8Resample* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void Int8Resample_run(const Int8Resample* k, const Task* task) noexcept nogil:
    cdef Int8Epilogue epilogue = k.epilogue
    cdef Chunk rest = find_chunk(k.base.rows, task)
    cdef Py_ssize_t col
    cdef Patch patch
    patch.x, patch.fill = k.x, k.fill
    while next_line(&k.base, &rest, &patch.line):
        for col in range(patch.line.first_col, patch.line.end_col):
            patch.first_col, patch.end_col = patch.line.col_starts[col], patch.line.col_starts[col + 1]
            finish_row(&epilogue, sum_patch, &patch, patch.line.target + col * patch.line.channels, patch.line.channels)
    translate_region(&k.epilogue, chunk_region(k.base.rows, task))


cdef inline void sum_patch(const void* work, vec* totals, Block block) noexcept nogil:
    cdef const Patch* patch = <const Patch*>work
    cdef const Line* line = &patch.line
    cdef vec across[4]
    cdef vec values[4]
    cdef Py_ssize_t r, k, j, at
    block.pixels = &at
    for j in range(block.vecs):
        totals[j] = vsplat(0 if line.row_count and patch.end_col > patch.first_col else patch.fill)
    for r in range(line.row_count):
        for j in range(block.vecs):
            across[j] = vzero()
        for k in range(patch.first_col, patch.end_col):
            at = tapped(line, r, k, line.channels)
            load_block(&patch.x, values, block)
            for j in range(block.vecs):
                across[j] += line.col_taps[k].weight * values[j]
        for j in range(block.vecs):
            totals[j] += line.row_taps[r].weight * across[j]


cdef public struct AverageCodes:
    # The mean of each channel of an image, from the exact sum of its codes. A task takes `span` channels.
    Operand x
    Int8Epilogue epilogue
    Py_ssize_t pixels, channels, span
    real factor  # the grid's scale over the pixels


cdef public Py_ssize_t AverageCodes_tasks(const AverageCodes* k, const Pass* now) noexcept nogil:
    return now.batch * ceil_div(k.channels, k.span)


cdef public void AverageCodes_run(const AverageCodes* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t spans = ceil_div(k.channels, k.span), pixel = task.number // spans * k.channels
    cdef Py_ssize_t first = task.number % spans * k.span, end = min(first + k.span, k.channels), c = first
    while end - c >= 4 * LANES:
        finish_block(&k.epilogue, average_block, k, Block(1, 4, &pixel, c, LANES))
        c += 4 * LANES
    while c < end:
        finish_block(&k.epilogue, average_block, k, Block(1, 1, &pixel, c, end - c))
        c += LANES
    translate_region(&k.epilogue, Region(pixel, 1, 0, 1, first, end - first, k.channels))


cdef inline void average_block(const void* work, vec* means, Block block) noexcept nogil:
    cdef const AverageCodes* k = <const AverageCodes*>work
    cdef const uint8_t* codes = k.x.codes + block.pixels[0] * k.pixels + block.channel
    cdef words sums[4]
    cdef Py_ssize_t pixel, j
    for j in range(block.vecs):
        sums[j] = wsplat(-k.pixels * k.x.zero_point)
    for pixel in range(k.pixels):
        for j in range(block.vecs):
            sums[j] = wadd(sums[j], wload_codes(codes + pixel * k.channels + j * LANES, lanes_of(block, j)))
    for j in range(block.vecs):
        means[j] = wreal(sums[j]) * k.factor
