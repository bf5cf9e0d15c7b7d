# Losses. Each writes the summed loss of every chunk and, if `y` is given, the scaled gradient.

from libc.math cimport log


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
    """Labels must have passed `weigh_labels`. Scratch holds one row, in whole vectors."""

    cdef public double[::1] labels
    cdef public real[::1] class_weights
    cdef public double ignored, smoothing

    cdef double measure(self, Py_ssize_t first, Py_ssize_t end, real* powers) noexcept nogil:
        cdef Py_ssize_t row, c, label, width = self.width
        cdef const real* weights = &self.class_weights[0]
        cdef real scale = self.now.loss_scale, spread = self.smoothing / width
        cdef real spread_total = 0, on_label, peak, total, share
        cdef const real* x
        cdef double log_total, loss = 0
        cdef vec gradient
        for c in range(width):
            spread_total += spread * weights[c]
        for row in range(first, end):
            if self.labels[row] == self.ignored:
                if self.y is not None:
                    clear(&self.y[row * width], width)
                continue
            # The target is `on_label` at the label, plus spread * weight at every class.
            x, label = &self.x[row * width], <Py_ssize_t>self.labels[row]
            on_label = (1 - self.smoothing) * weights[label]
            peak = largest(x, width)
            total = exponentiate(x, peak, width, powers)
            log_total = log(total) + <double>peak
            loss += on_label * (log_total - x[label])
            if spread:
                for c in range(width):
                    loss += spread * weights[c] * (log_total - x[c])
            if self.y is not None:
                share = (on_label + spread_total) / total
                for c from 0 <= c < width by LANES:
                    gradient = vload(powers + c) * share - vload_part(weights + c, width - c) * spread
                    if c <= label < c + LANES:
                        gradient -= vselect(vfirst(label - c + 1) ^ vfirst(label - c), vsplat(on_label), vzero())
                    vstore_part(&self.y[row * width + c], gradient * scale, width - c)
        return loss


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
    """log(1 + e^x), without overflow, and without losing a small result in the 1."""
    cdef vec small = vexp(-vmax(x, -x)), rounded = small + vsplat(1)
    return vmax(x, vzero()) + vlog(rounded) + (small - (rounded - vsplat(1))) / rounded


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
