# Dropout. A mask is a hash of where and when it applies, so backward derives it again.

cdef class Dropout(RowKernel):
    """Zeroes each element with the chance `p`, and scales up the rest. `kept` records which, if given."""

    cdef public real[::1] x, y
    cdef public uint8_t[::1] kept
    cdef public double p
    cdef public uint64_t layer

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        cdef uint32_t threshold = <uint32_t>(self.p * (1 << 30) * 2)  # of 31 random bits, so that p = 1 fits
        cdef real gain = 1 / (1 - self.p) if self.p < 1 else 0
        cdef Py_ssize_t size = self.rows * self.width, at = first * self.width, count, i
        cdef uint32_t element
        cdef uint64_t key
        cdef const real* x
        cdef real* y
        while at < end * self.width:
            key = mix_keys(mix_keys(self.now.random_key, self.layer), self.now.first_sample + at // size)
            element = at % size
            count = min(end * self.width - at, size - at % size)
            x, y = &self.x[at], &self.y[at]
            for i in range(count):
                y[i] = x[i] * (gain if random_bits(key, element + <uint32_t>i) >> 1 >= threshold else <real>0)
            if self.kept is not None:
                for i in range(count):
                    self.kept[at + i] = random_bits(key, element + <uint32_t>i) >> 1 >= threshold
            at += count
