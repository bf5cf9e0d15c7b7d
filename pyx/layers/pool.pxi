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


cdef class PoolKernel(Gather):
    cdef uint8_t[::1] winner_bytes
    cdef Winners winners

    def __init__(self, cnn, uint8_t[::1] winners, bint wide, **attributes):
        super().__init__(cnn, **attributes)
        self.winner_bytes = winners
        self.winners.wide = wide
        if winners is not None:
            self.winners.bytes = &winners[0]


cdef struct Pool:
    # A kernel's operands, on the stack, where no store can be taken to change them.
    const real* x
    Winners winners
    InputTransform transform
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
    cdef const InputTransform* transform = &pool.transform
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
                value = vload_part(pool.x + at + j * LANES, lanes_of(block, j))
                if kind == LARGEST:
                    if transform.bias:
                        value = clamped(normalized(value, terms[j]), transform.low, transform.high)
                    wins = vless(results[j], value) | visnan(value)
                    taps[j] = vselect(wins, tap, taps[j])
                elif kind == PICKED:
                    wins = vequal(taps[j], tap)
                else:
                    wins = vequal(load_winners(pool.winners, at + j * LANES, lanes_of(block, j)), tap)
                    if kind == ADDED:
                        value += results[j]
                results[j] = vselect(wins, value, results[j])
    finish(&pool.epilogue, results, block)
    if kind == LARGEST and pool.winners.bytes:
        for j in range(block.vecs):
            store_winners(pool.winners, own + j * LANES, taps[j], lanes_of(block, j))


cdef inline void pool_line(PoolKernel kernel, Line line, Pooling kind) noexcept nogil:
    cdef Pool pool = Pool(&kernel.x[0], kernel.winners, kernel.transform, kernel.epilogue)
    cdef Py_ssize_t col, c, pixel, channels = line.channels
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


cdef class MaxPool(PoolKernel):
    """The largest value of each window. The first of equals wins, and a NaN beats every number."""

    cdef void gather(self, Line line) noexcept nogil:
        pool_line(self, line, LARGEST)


cdef class PickWinners(PoolKernel):
    """The value at each window's winner: the gradient of unpooling."""

    cdef void gather(self, Line line) noexcept nogil:
        pool_line(self, line, PICKED)


cdef class Unpool(PoolKernel):
    """Returns each window's value to its winner, along reversed taps. Of windows that share one, the last stays."""

    cdef void gather(self, Line line) noexcept nogil:
        pool_line(self, line, RETURNED)


cdef class MaxPoolGradient(PoolKernel):
    """As `Unpool`, but windows that share a winner add up."""

    cdef void gather(self, Line line) noexcept nogil:
        pool_line(self, line, ADDED)
