# Max pooling and unpooling. A winner is kept as its tap: its number within the window.

cdef struct Winners:
    uint8_t* bytes  # NULL if they are not kept
    bint wide  # a window of over 256 cells needs a `real` per winner, not a byte


cdef inline vec load_winners(Winners winners, Py_ssize_t at, Py_ssize_t lanes) noexcept nogil:
    if winners.wide:
        return vload_part(<real*>winners.bytes + at, lanes)
    return vload_bytes(winners.bytes + at, lanes)


cdef inline void store_winners(Winners winners, Py_ssize_t at, vec taps, Py_ssize_t lanes) noexcept nogil:
    if winners.wide:
        vstore_part(<real*>winners.bytes + at, taps, lanes)
    else:
        vstore_bytes(winners.bytes + at, taps, lanes)


cdef class PoolKernel(Gather):
    cdef uint8_t[::1] winner_bytes
    cdef Winners winners

    def __init__(self, cnn, uint8_t[::1] winners, bint wide, **attributes):
        super().__init__(cnn, **attributes)
        self.winner_bytes = winners
        self.winners.wide = wide
        if winners is not None:
            self.winners.bytes = &winners[0]


cdef class MaxPool(PoolKernel):
    """The largest value of each window. The first of equals wins, and a NaN beats every number."""

    cdef void gather(self, Line line) noexcept nogil:
        cdef Epilogue epilogue = self.epilogue
        cdef Winners winners = self.winners
        cdef const real* x = &self.x[0]
        cdef Py_ssize_t col, c, r, k, channels = line.channels
        cdef vec best, best_tap, value
        cdef mask wins
        for col in range(line.first_col, line.end_col):
            for c from 0 <= c < channels by LANES:
                best = vsplat(-INFINITY)
                best_tap = vsplat(linked_tap(&line, 0, line.col_starts[col]))
                for r in range(line.row_count):
                    for k in range(line.col_starts[col], line.col_starts[col + 1]):
                        value = vload_part(x + linked(&line, r, k, channels) + c, channels - c)
                        wins = vless(best, value) | visnan(value)
                        best = vselect(wins, value, best)
                        best_tap = vselect(wins, vsplat(linked_tap(&line, r, k)), best_tap)
                finish_one(&epilogue, best, line.target + col * channels, c, channels)
                if winners.bytes:
                    store_winners(winners, line.target + col * channels + c, best_tap, channels - c)


cdef class PickWinners(PoolKernel):
    """The value at each window's winner: the gradient of unpooling."""

    cdef void gather(self, Line line) noexcept nogil:
        cdef Epilogue epilogue = self.epilogue
        cdef Winners winners = self.winners
        cdef const real* x = &self.x[0]
        cdef Py_ssize_t col, c, r, k, channels = line.channels
        cdef vec picked, taps, value
        for col in range(line.first_col, line.end_col):
            for c from 0 <= c < channels by LANES:
                picked = vzero()
                taps = load_winners(winners, line.target + col * channels + c, channels - c)
                for r in range(line.row_count):
                    for k in range(line.col_starts[col], line.col_starts[col + 1]):
                        value = vload_part(x + linked(&line, r, k, channels) + c, channels - c)
                        picked = vselect(vequal(taps, vsplat(linked_tap(&line, r, k))), value, picked)
                finish_one(&epilogue, picked, line.target + col * channels, c, channels)


cdef class Unpool(PoolKernel):
    """Returns each window's value to its winner, along reversed links.

    Where windows share a winner, the last one's value stays. With `adds` they are summed
    instead, which is the gradient of pooling.
    """

    cdef public bint adds

    cdef void gather(self, Line line) noexcept nogil:
        cdef Epilogue epilogue = self.epilogue
        cdef Winners winners = self.winners
        cdef const real* x = &self.x[0]
        cdef Py_ssize_t col, c, r, k, at, channels = line.channels
        cdef vec result, value
        cdef mask won
        cdef bint adds = self.adds
        for col in range(line.first_col, line.end_col):
            for c from 0 <= c < channels by LANES:
                result = vzero()
                for r in range(line.row_count):
                    for k in range(line.col_starts[col], line.col_starts[col + 1]):
                        at = linked(&line, r, k, channels) + c
                        won = vequal(load_winners(winners, at, channels - c), vsplat(linked_tap(&line, r, k)))
                        value = vload_part(x + at, channels - c)
                        if adds:
                            value += result
                        result = vselect(won, value, result)
                finish_one(&epilogue, result, line.target + col * channels, c, channels)
