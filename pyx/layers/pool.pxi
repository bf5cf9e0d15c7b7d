# Max pooling and unpooling. A winner is kept as its tap: its number within the window.

cdef struct Winners:
    void* bytes  # NULL if they are not kept
    bint wide  # a window of over 256 cells needs a `real` per winner, not a byte


cdef inline vec load_winners(Winners winners, Py_ssize_t at, Py_ssize_t lanes) noexcept nogil:
    if winners.wide:
        return vload_part(<real*>winners.bytes + at, lanes)
    return vload_bytes(<uint8_t*>winners.bytes + at, lanes)


cdef inline void store_winners(Winners winners, Py_ssize_t at, vec taps, Py_ssize_t lanes) noexcept nogil:
    if winners.wide:
        vstore_part(<real*>winners.bytes + at, taps, lanes)
    else:
        vstore_bytes(<uint8_t*>winners.bytes + at, taps, lanes)


cdef struct Pool:
    # A kernel's operands, on the stack, where no store can be taken to change them.
    const stored* x
    stored* y
    Winners winners
    InputTransform input_transform
    Epilogue epilogue


cdef enum Pooling:
    LARGEST
    PICKED
    RETURNED
    ADDED


cdef inline void pool_block(
    const Line* line, Py_ssize_t col, Block block, const Pool* pool, Pooling kind
) noexcept nogil:
    """Some vectors of one output pixel. They share the walk along its taps."""
    cdef vec results[4]
    cdef vec taps[4]
    cdef Terms terms[4]
    cdef const InputTransform* transform = &pool.input_transform
    cdef Py_ssize_t r, k, j, at, own = block.pixels[0] + block.channel
    cdef vec value, tap
    cdef mask wins
    for j in range(block.vecs):
        results[j] = vsplat(-INFINITY if kind == LARGEST else 0)
        if kind == LARGEST:
            taps[j] = vsplat(tap_number(line, 0, line.col_starts[col]))
            terms[j] = load_terms(transform, block.channel + j * LANES, lanes_of(block, j))
        elif kind == PICKED:
            taps[j] = load_winners(pool.winners, own + j * LANES, lanes_of(block, j))
    for r in range(line.row_count):
        for k in range(line.col_starts[col], line.col_starts[col + 1]):
            at, tap = tapped(line, r, k, line.channels) + block.channel, vsplat(tap_number(line, r, k))
            for j in range(block.vecs):
                value = mload(pool.x + at + j * LANES, lanes_of(block, j))
                if kind == LARGEST:
                    prefetch_near(bytes_at(pool.x + at + j * LANES + READ_AHEAD))
                    if transform.bias:
                        value = clamped(normalized(value, terms[j]), transform.clamp)
                    wins = vless(results[j], value) | visnan(value)
                    taps[j] = vselect(wins, tap, taps[j])
                elif kind == PICKED:
                    wins = vequal(taps[j], tap)
                else:
                    wins = vequal(load_winners(pool.winners, at + j * LANES, lanes_of(block, j)), tap)
                    if kind == ADDED:
                        value += results[j]
                results[j] = vselect(wins, value, results[j])
    for j in range(block.vecs):
        prefetch_near(bytes_at(pool.y + own + j * LANES + READ_AHEAD))
    finish(&pool.epilogue, results, pool.y, block)
    if kind == LARGEST and pool.winners.bytes:
        for j in range(block.vecs):
            store_winners(pool.winners, own + j * LANES, taps[j], lanes_of(block, j))


cdef inline void pool_chunk(const Gather* k, const Task* task, Pool pool, Pooling kind) noexcept nogil:
    cdef Chunk rest = find_chunk(k.rows, task)
    cdef Py_ssize_t col, c, pixel, channels = k.rows.width
    cdef Line line
    while next_line(k, &rest, &line):
        for col in range(line.first_col, line.end_col):
            pixel, c = line.target + col * channels, 0
            while channels - c > 3 * LANES:
                pool_block(&line, col, Block(1, 4, &pixel, c, channels - c - 3 * LANES), &pool, kind)
                c += 4 * LANES
            if channels - c > LANES:
                pool_block(&line, col, Block(1, 2, &pixel, c, channels - c - LANES), &pool, kind)
                c += 2 * LANES
            if channels > c:
                pool_block(&line, col, Block(1, 1, &pixel, c, channels - c), &pool, kind)


cdef public struct MaxPool:
    # The largest value of each window. The first of equals wins, and a NaN beats every number.
    Gather base
    const stored* x
    stored* y
    InputTransform input_transform  # optional
    Epilogue epilogue
    PartialSums partial_sums  # optional
    uint8_t* winners  # optional
    bint wide


cdef public Py_ssize_t MaxPool_tasks(const MaxPool* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void MaxPool_run(const MaxPool* k, const Task* task) noexcept nogil:
    cdef Pool pool = Pool(k.x, k.y, Winners(k.winners, k.wide), k.input_transform, k.epilogue)
    pool_chunk(&k.base, task, pool, LARGEST)
    finish_chunk(&k.epilogue, &k.partial_sums, k.y, k.base.rows, task)


cdef public struct ByWinners:
    # The base of the kernels that follow a pool's winners.
    Gather base
    const stored* x
    stored* y
    Epilogue epilogue
    PartialSums partial_sums  # optional
    const uint8_t* winners
    bint wide


cdef inline void follow_winners(const ByWinners* k, const Task* task, Pooling kind) noexcept nogil:
    cdef Pool pool
    pool.x, pool.y, pool.winners, pool.epilogue = k.x, k.y, Winners(<void*>k.winners, k.wide), k.epilogue
    pool_chunk(&k.base, task, pool, kind)
    finish_chunk(&k.epilogue, &k.partial_sums, k.y, k.base.rows, task)


cdef public struct PickWinners:
    # The value at each window's winner: the gradient of unpooling.
    ByWinners base


cdef public Py_ssize_t PickWinners_tasks(const PickWinners* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.base.rows, now)


cdef public void PickWinners_run(const PickWinners* k, const Task* task) noexcept nogil:
    follow_winners(&k.base, task, PICKED)


cdef public struct Unpool:
    # Returns each window's value to its winner, along reversed taps. Of windows that share one, the last stays.
    ByWinners base


cdef public Py_ssize_t Unpool_tasks(const Unpool* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.base.rows, now)


cdef public void Unpool_run(const Unpool* k, const Task* task) noexcept nogil:
    follow_winners(&k.base, task, RETURNED)


cdef public struct MaxPoolGradient:
    # As `Unpool`, but windows that share a winner add up.
    ByWinners base


cdef public Py_ssize_t MaxPoolGradient_tasks(const MaxPoolGradient* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.base.rows, now)


cdef public void MaxPoolGradient_run(const MaxPoolGradient* k, const Task* task) noexcept nogil:
    follow_winners(&k.base, task, ADDED)
