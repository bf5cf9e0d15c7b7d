# Losses. Each writes the summed loss of every chunk and, if `y` is given, the scaled gradient.

cdef class LossKernel(RowKernel):
    cdef public real[::1] x, y
    cdef public double[::1] sums

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        self.sums[first // self.chunk] = self.measure(first, end, <real*>scratch)

    cdef double measure(self, Py_ssize_t first, Py_ssize_t end, real* scratch) noexcept nogil:
        return 0


def weigh_labels(const double[::1] labels, double ignored, const real[::1] class_weights):
    """The total weight of the labels that count, and the place of the first that is no class, or -1."""
    cdef Py_ssize_t i, wrong = -1
    cdef double total = 0
    with nogil:
        for i in range(labels.shape[0]):
            if labels[i] == ignored:
                continue
            if not 0 <= labels[i] < class_weights.shape[0] or labels[i] != <Py_ssize_t>labels[i]:
                wrong = i
                break
            total += class_weights[<Py_ssize_t>labels[i]]
    return total, wrong


cdef class CrossEntropy(LossKernel):
    """Labels must have passed `weigh_labels`. A lane is a pixel, as in softmax.pxi.

    A pixel's target is `on_label` at its label, plus spread * weight at every class.
    """

    cdef public double[::1] labels
    cdef public real[::1] class_weights
    cdef public double ignored, smoothing

    cdef double measure(self, Py_ssize_t first, Py_ssize_t end, real* columns) noexcept nogil:
        cdef Py_ssize_t row, c, pixels, width = self.width
        cdef const real* weights = &self.class_weights[0]
        cdef real scale = self.now.loss_scale, spread = self.smoothing / width, spread_total = 0
        cdef double loss = 0
        cdef vec label, on_label, peak, misfit, total, share, gradient
        cdef mask counts
        for c in range(width):
            spread_total += spread * weights[c]
        for row from first <= row < end by LANES:
            pixels = min(<Py_ssize_t>LANES, end - row)
            load_columns(&self.x[row * width], pixels, width, columns)
            label = load_labels(&self.labels[row], pixels, self.ignored)
            counts = vat_most(vzero(), label)
            peak = largest(columns, width)

            on_label = misfit = vzero()  # misfit is the sum of target * (peak - x)
            for c in range(width):
                share = vsplat((1 - self.smoothing) * weights[c])
                on_label = vselect(vequal(label, vsplat(c)), share, on_label)
                misfit += vselect(vequal(label, vsplat(c)), share * (peak - vload(columns + c * LANES)), vzero())
                if spread:
                    misfit += (peak - vload(columns + c * LANES)) * (spread * weights[c])
            total = exponentiate(columns, width, peak)
            loss += vsum(vselect(counts, misfit + (on_label + spread_total) * vlog(total), vzero()))

            if self.y is not None:
                share = (on_label + spread_total) / total
                for c in range(width):
                    gradient = vload(columns + c * LANES) * share - spread * weights[c]
                    gradient -= vselect(vequal(label, vsplat(c)), on_label, vzero())
                    vstore(columns + c * LANES, vselect(counts, gradient * scale, vzero()))
                store_columns(columns, pixels, width, &self.y[row * width])
        return loss


cdef inline vec load_labels(const double* labels, Py_ssize_t count, double ignored) noexcept nogil:
    """-1 where a label is ignored, and past the last."""
    cdef real lanes[LANES]
    cdef Py_ssize_t i
    vstore(lanes, vsplat(-1))
    for i in range(count):
        lanes[i] = -1 if labels[i] == ignored else labels[i]
    return vload(lanes)


cdef class SquaredError(LossKernel):
    cdef public real[::1] targets

    cdef double measure(self, Py_ssize_t first, Py_ssize_t end, real* scratch) noexcept nogil:
        cdef Py_ssize_t i, stop = end * self.width
        cdef real scale = 2 * self.now.loss_scale
        cdef vec error, loss = vzero()
        for i from first * self.width <= i < stop by LANES:
            error = vload_part(&self.x[i], stop - i) - vload_part(&self.targets[i], stop - i)
            loss += error * error
            if self.y is not None:
                vstore_part(&self.y[i], error * scale, stop - i)
        return vsum(loss)


cdef inline vec softplus(vec x) noexcept nogil:
    """log(1 + e^x), without overflow."""
    return vmax(x, vzero()) + log_one_plus(vexp(-vmax(x, -x)))


cdef class BinaryCrossEntropy(LossKernel):
    """`pos_weights` has a value per channel and then LANES more, in the same cycle."""

    cdef public real[::1] targets, pos_weights

    cdef double measure(self, Py_ssize_t first, Py_ssize_t end, real* scratch) noexcept nogil:
        cdef Py_ssize_t i, stop = end * self.width
        cdef real scale = self.now.loss_scale
        cdef vec x, target, positive, negative, loss = vzero()
        for i from first * self.width <= i < stop by LANES:
            x, target = vload_part(&self.x[i], stop - i), vload_part(&self.targets[i], stop - i)
            positive, negative = target * vload(&self.pos_weights[i % self.width]), vsplat(1) - target
            loss += vselect(vfirst(stop - i), positive * softplus(-x) + negative * softplus(x), vzero())
            if self.y is not None:
                vstore_part(&self.y[i], (negative * sigmoid(x) - positive * sigmoid(-x)) * scale, stop - i)
        return vsum(loss)
