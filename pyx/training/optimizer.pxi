# Flat passes over the gradients. An update also clears them.

from libc.math cimport isfinite, pow


cdef class SquaredNorm(FlatKernel):
    """The sum of squares of each chunk."""

    cdef public real[::1] values
    cdef public double[::1] sums

    cdef void run_span(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef vec squares = vzero()
        cdef Py_ssize_t i
        for i from first <= i < end by LANES:
            squares += vload(&self.values[i]) * vload(&self.values[i])
        cdef double total = vsum(squares)
        if not isfinite(total):  # finite values can overflow single precision when squared
            total = 0
            for i in range(first, end):
                total += <double>self.values[i] * self.values[i]
        self.sums[first // FLAT_CHUNK] = total


cdef class CheckStatistics(Kernel):
    """Spoils the pass's total if a staged statistic would not be finite as a parameter."""

    cdef public Moments[::1] staged

    cdef void run(self, Py_ssize_t task, void* scratch) noexcept nogil:
        cdef Py_ssize_t c
        cdef Moments seen
        for c in range(self.staged.shape[0]):
            seen = self.staged[c]
            if not (isfinite(<real>seen.mean) and isfinite(<real>(seen.squares / max(seen.count - 1, 1)))):
                self.now.total = NAN


cdef class SGD(FlatKernel):
    cdef public real[::1] params, gradients, inc
    cdef public real momentum, weight_decay
    cdef public bint nesterov

    cdef void run_span(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef real rate = self.now.rate, grad_scale = self.now.grad_scale
        cdef Py_ssize_t i
        cdef vec param, step, inc
        for i from first <= i < end by LANES:
            param = vload(&self.params[i])
            step = vload(&self.gradients[i]) * grad_scale + param * self.weight_decay
            if self.momentum:
                inc = vload(&self.inc[i]) * self.momentum + step
                vstore(&self.inc[i], inc)
                if self.nesterov:
                    step += inc * self.momentum
                else:
                    step = inc
            vstore(&self.params[i], param - step * rate)
            vstore(&self.gradients[i], vzero())


cdef class Adam(FlatKernel):
    """With `decoupled`, weight decay shrinks the parameters instead of joining the gradient: AdamW."""

    cdef public real[::1] params, gradients, inc, sq_avg
    cdef public double beta1, beta2, eps, weight_decay
    cdef public bint decoupled

    cdef void run_span(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef real rate = self.now.rate / (1 - pow(self.beta1, self.now.optimizer_steps))
        cdef real unbias = 1 / sqrt(1 - pow(self.beta2, self.now.optimizer_steps))
        cdef real shrink = 1 - self.now.rate * self.weight_decay if self.decoupled else 1
        cdef real decay = 0 if self.decoupled else self.weight_decay
        cdef real inc_share = 1 - self.beta1, sq_share = 1 - self.beta2, beta2 = self.beta2
        cdef real grad_scale = self.now.grad_scale, eps = self.eps
        cdef Py_ssize_t i
        cdef vec param, gradient, inc, sq_avg
        for i from first <= i < end by LANES:
            param = vload(&self.params[i])
            gradient = vload(&self.gradients[i]) * grad_scale + param * decay
            inc = vload(&self.inc[i])
            inc += (gradient - inc) * inc_share
            sq_avg = vload(&self.sq_avg[i]) * beta2 + gradient * sq_share * gradient
            vstore(&self.inc[i], inc)
            vstore(&self.sq_avg[i], sq_avg)
            vstore(&self.params[i], param * shrink - inc * rate / (vsqrt(sq_avg) * unbias + eps))
            vstore(&self.gradients[i], vzero())
