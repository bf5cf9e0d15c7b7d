# Kernels that go through maps value by value. Any of their maps may be of codes or of floats.

cdef public struct Int8Pointwise:
    # An epilogue on its own. Without any stage, it converts between codes and floats.
    Operand x
    Rows rows
    Int8Epilogue epilogue


cdef public Py_ssize_t Int8Pointwise_tasks(const Int8Pointwise* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Int8Pointwise_run(const Int8Pointwise* k, const Task* task) noexcept nogil:
    cdef Int8Epilogue epilogue = k.epilogue  # on the stack, no store can be taken to change them
    cdef Operand x = k.x
    cdef Region region = chunk_region(k.rows, task)
    cdef Py_ssize_t row, size = region.pixels * region.width
    cdef Py_ssize_t width = region.width if epilogue.scale or epilogue.shift else size
    for row from 0 <= row < size by width:
        finish_row(&epilogue, load_block, &x, region.first + row, width)
    translate_region(&k.epilogue, region)


cdef inline void load_block(const void* x, vec* values, Block block) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(block.vecs):
        values[j] = load_operand(<const Operand*>x, block.pixels[0] + block.channel + j * LANES, lanes_of(block, j))


cdef public struct Int8Activate:
    # A curve of floats, which has no table. Unlike the float kernel's, its bits are the same everywhere.
    Int8Pointwise base
    Activation activation


cdef public Py_ssize_t Int8Activate_tasks(const Int8Activate* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void Int8Activate_run(const Int8Activate* k, const Task* task) noexcept nogil:
    cdef Int8Activate own = k[0]
    cdef Region region = chunk_region(k.base.rows, task)
    cdef Py_ssize_t row
    for row in range(region.pixels):
        finish_row(&own.base.epilogue, activate_block, &own, region.first + row * region.width, region.width)
    translate_region(&k.base.epilogue, region)


cdef inline void activate_block(const void* work, vec* values, Block block) noexcept nogil:
    cdef const Int8Activate* k = <const Int8Activate*>work
    cdef Py_ssize_t j
    load_block(&k.base.x, values, block)
    for j in range(block.vecs):
        if k.activation.curve == HARD_SWISH or k.activation.curve == SILU:
            values[j] *= sigmoid(values[j]) if k.activation.curve == SILU else hard_sigmoid(values[j])
        else:
            values[j] = any_curve(&k.activation, values[j])


cdef vec any_curve(const Activation* a, vec x) noexcept nogil:
    return activate(a.curve, a[0], x)


cdef public struct Translate:
    # Each code becomes that entry of the table.
    const uint8_t* x
    uint8_t* y
    Rows rows
    uint64_t table[32]


cdef public Py_ssize_t Translate_tasks(const Translate* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Translate_run(const Translate* k, const Task* task) noexcept nogil:
    cdef Region region = chunk_region(k.rows, task)
    cdef ByteTable table
    load_table(&table, <const uint8_t*>&k.table[0])
    translate(&table, k.x + region.first, k.y + region.first, region.pixels * region.width)


cdef public struct LookUp:
    # The same, for a table of floats.
    const uint8_t* x
    real* y
    Rows rows
    const real* table


cdef public Py_ssize_t LookUp_tasks(const LookUp* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void LookUp_run(const LookUp* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef Py_ssize_t i
    for i in range(chunk.first * k.rows.width, chunk.end * k.rows.width):
        k.y[i] = k.table[k.x[i]]


cdef public enum Int8Operation:
    ADD
    SUBTRACT
    MULTIPLY


cdef public struct Int8Combine:
    # x ∘ other. The first loop is along a row of the result, where an operand steps by 1 or stands still.
    Operand x, other
    Rows rows
    Int8Epilogue epilogue
    Int8Operation operation
    Py_ssize_t levels
    Loop loops[16]


cdef struct Pair:
    # A row of each operand.
    Operand x, other
    Offsets at
    Loop across
    Int8Operation operation


cdef public Py_ssize_t Int8Combine_tasks(const Int8Combine* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Int8Combine_run(const Int8Combine* k, const Task* task) noexcept nogil:
    cdef Int8Epilogue epilogue = k.epilogue
    cdef Chunk rest = find_chunk(k.rows, task)
    cdef Loop down = k.loops[1]
    cdef Pair pair
    pair.x = k.x
    pair.other = k.other
    pair.across = k.loops[0]
    pair.operation = k.operation
    cdef Py_ssize_t row, end, width = k.rows.width
    while rest.first < rest.end:
        end = min(rest.end, (rest.first // down.size + 1) * down.size)
        pair.at = find_offsets(&k.loops[1], k.levels - 1, rest.first)
        for row in range(rest.first, end):
            finish_row(&epilogue, combine_block, &pair, row * width, width)
            pair.at = Offsets(pair.at.x + down.step, pair.at.other + down.other_step)
        rest.first = end
    translate_region(&k.epilogue, chunk_region(k.rows, task))


cdef inline void load_broadcast(const Operand* x, Py_ssize_t at, bint steps, vec* values, Block block) noexcept nogil:
    cdef Py_ssize_t j
    block.pixels = &at
    if steps:
        load_block(x, values, block)
        return
    for j in range(block.vecs):
        values[j] = vsplat(<real>(x.codes[at] - x.zero_point) * x.scale if x.codes else x.values[at])


cdef inline void combine_block(const void* work, vec* values, Block block) noexcept nogil:
    cdef const Pair* pair = <const Pair*>work
    cdef vec others[4]
    cdef Py_ssize_t j
    load_broadcast(&pair.x, pair.at.x, pair.across.step != 0, values, block)
    load_broadcast(&pair.other, pair.at.other, pair.across.other_step != 0, others, block)
    for j in range(block.vecs):
        if pair.operation == MULTIPLY:
            values[j] *= others[j]
        elif pair.operation == ADD:
            values[j] += others[j]
        else:
            values[j] -= others[j]
