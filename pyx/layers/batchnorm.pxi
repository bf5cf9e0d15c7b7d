# Batch norm, as partial sums, a reduction over all layer copies, and an apply, in both directions.

from libc.math cimport sqrt


cdef struct Moments:
    double count, mean
    double squares  # the sum of squared deviations from the mean


cdef inline void merge_moments(Moments* into, Moments other) noexcept nogil:
    cdef double shift = other.mean - into.mean, share
    if other.count > 0:
        share = other.count / (into.count + other.count)
        into.squares += other.squares + shift * shift * into.count * share
        into.mean += shift * share
        into.count += other.count


cdef class BatchStatistics(ChannelKernel):
    """Gives what normalises the whole batch, (x + minus_mean) * scale, and stages its moments."""

    cdef public real[::1] weight, minus_mean, inverse_std, scale
    cdef public Moments[::1] staged
    cdef public double eps

    cdef void run_channels(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef Moments batch[SUM_CHANNELS]
        cdef Py_ssize_t copy, c
        memset(batch, 0, sizeof(batch))
        for copy in range(self.peer_count):
            merge_parts(<ChannelKernel>self.peers[copy], first, count, batch)
        for c in range(count):
            self.minus_mean[first + c] = -batch[c].mean
            self.inverse_std[first + c] = 1 / sqrt(batch[c].squares / max(batch[c].count, 1) + self.eps)
            self.scale[first + c] = self.weight[first + c] * self.inverse_std[first + c]
            if self.peers[0] == <void*>self:
                merge_moments(&self.staged[first + c], batch[c])


cdef void merge_parts(ChannelKernel kernel, Py_ssize_t first, Py_ssize_t count, Moments* moments) noexcept nogil:
    """Moves every part's sums to the first part's pivot, where they simply add up."""
    cdef double totals[SUM_CHANNELS]
    cdef double squares[SUM_CHANNELS]
    cdef const real* pivots = &kernel.sums[first]
    cdef const real* sums
    cdef Py_ssize_t part, c, width = kernel.width
    cdef double n = 0, pixels, shift
    memset(totals, 0, sizeof(totals))
    memset(squares, 0, sizeof(squares))
    for part in range(kernel.parts()):
        sums = &kernel.sums[4 * part * width + first]
        pixels = sums[3 * width]
        n += pixels
        for c in range(count):
            shift = <double>sums[c] - pivots[c]
            totals[c] += sums[width + c] + pixels * shift
            squares[c] += sums[2 * width + c] + shift * (2.0 * sums[width + c] + pixels * shift)
    for c in range(count if n else 0):
        shift = totals[c] / n
        merge_moments(&moments[c], Moments(n, pivots[c] + shift, max(squares[c] - n * shift * shift, 0)))


cdef class BatchNormSums(ChannelKernel):
    """From the column sums of dy and dy * (x - mean): the parameters' gradients, and the terms of dx."""

    cdef public real[::1] inverse_std, weight_gradient, bias_gradient, mean_dy, slope
    cdef public Py_ssize_t pixels  # per image

    cdef void run_channels(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef double plain[SUM_CHANNELS]
        cdef double products[SUM_CHANNELS]
        cdef double n = 0
        cdef Py_ssize_t copy, c
        accumulate_column_sums(self, 0, first, count, NULL, &self.bias_gradient[0])
        accumulate_column_sums(self, 1, first, count, &self.inverse_std[0], &self.weight_gradient[0])
        memset(plain, 0, sizeof(plain))
        memset(products, 0, sizeof(products))
        for copy in range(self.peer_count):
            add_column_sums(<ChannelKernel>self.peers[copy], 0, first, count, plain)
            add_column_sums(<ChannelKernel>self.peers[copy], 1, first, count, products)
            n += (<Kernel>self.peers[copy]).now.batch * self.pixels
        n = max(n, 1)  # a rank's share of a batch may be empty
        for c in range(count):
            self.mean_dy[first + c] = plain[c] / n
            self.slope[first + c] = products[c] / n * self.inverse_std[first + c] * self.inverse_std[first + c]


cdef class BatchNormGradient(MapKernel):
    """dx = (dy - mean_dy - (x + minus_mean) * slope) * gain."""

    cdef public real[::1] dy, minus_mean, mean_dy, slope, gain

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        cdef Epilogue epilogue = self.epilogue
        cdef const real* x = &self.x[0]
        cdef const real* dy = &self.dy[0]
        cdef vec values[STRIP]
        cdef Py_ssize_t pixels[STRIP]
        cdef Py_ssize_t row, c, i, lanes, width = self.width
        cdef vec minus_mean, mean_dy, slope, gain, centered
        for row from first <= row < end by STRIP:
            list_strip(pixels, row, end, width)
            for c from 0 <= c < width by LANES:
                lanes = width - c
                minus_mean, mean_dy = vload_part(&self.minus_mean[c], lanes), vload_part(&self.mean_dy[c], lanes)
                slope, gain = vload_part(&self.slope[c], lanes), vload_part(&self.gain[c], lanes)
                for i in range(STRIP):
                    centered = vload_part(x + pixels[i] + c, lanes) + minus_mean
                    values[i] = (vload_part(dy + pixels[i] + c, lanes) - mean_dy - centered * slope) * gain
                finish(&epilogue, values, Block(STRIP, 1, &pixels[0], c, lanes))


cdef class FreezeBatchNorm(Kernel):
    """Turns the running statistics into a scale and a shift."""

    cdef public real[::1] weight, bias, running_mean, running_var, scale, shift
    cdef public double eps

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef Py_ssize_t c
        for c in range(self.scale.shape[0]):
            self.scale[c] = self.weight[c] / sqrt(self.running_var[c] + self.eps)
            self.shift[c] = self.bias[c] - <double>self.running_mean[c] * self.scale[c]


cdef class CommitStatistics(Kernel):
    """Moves the running statistics towards the staged ones, and clears those."""

    cdef public real[::1] running_mean, running_var
    cdef public Moments[::1] staged
    cdef public double momentum

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef Py_ssize_t c
        cdef Moments seen
        for c in range(self.staged.shape[0]):
            seen = self.staged[c]
            if seen.count > 1:  # one value has no variance
                self.running_mean[c] += self.momentum * (seen.mean - self.running_mean[c])
                self.running_var[c] += self.momentum * (seen.squares / (seen.count - 1) - self.running_var[c])
            self.staged[c] = Moments(0, 0, 0)
