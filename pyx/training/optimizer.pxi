# Flat passes over the gradients. An update also clears them.

cdef public struct SquaredNorm:
    const real* values
    double* sums  # of the squares, for each chunk
    Py_ssize_t count


cdef public Py_ssize_t SquaredNorm_tasks(const SquaredNorm* k, const Pass* now) noexcept nogil:
    return count_flat_chunks(k.count)


cdef public void SquaredNorm_run(const SquaredNorm* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_flat_chunk(k.count, task)
    cdef vec squares = vzero()
    cdef Py_ssize_t i
    for i from chunk.first <= i < chunk.end by LANES:
        squares += vload(k.values + i) * vload(k.values + i)
    cdef double total = vsum(squares)
    if not isfinite(total):  # finite values can overflow single precision when squared
        total = 0
        for i in range(chunk.first, chunk.end):
            total += <double>k.values[i] * k.values[i]
    k.sums[task.number] = total


cdef public struct CheckStatistics:
    # Spoils the pass's total if a staged statistic would not be finite as a parameter.
    const Moments* staged
    Py_ssize_t channels


cdef public Py_ssize_t CheckStatistics_tasks(const CheckStatistics* k, const Pass* now) noexcept nogil:
    return 1


cdef public void CheckStatistics_run(const CheckStatistics* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t c
    cdef Moments seen
    for c in range(k.channels):
        seen = k.staged[c]
        if not (isfinite(<real>seen.mean) and isfinite(<real>(seen.squares / max(seen.count - 1, 1)))):
            task.now.total = NAN


cdef inline vec load_average(const uint8_t* averages, Py_ssize_t i, bint is_narrow) noexcept nogil:
    return nload(<const stored*>(averages + 2 * i), LANES) if is_narrow else vload(<const real*>averages + i)


cdef inline void store_average(uint8_t* averages, Py_ssize_t i, vec values, bint is_narrow, int dither) noexcept nogil:
    if is_narrow:
        nstore(<stored*>(averages + 2 * i), vdithered(values, dither), LANES)
    else:
        vstore(<real*>averages + i, values)


cdef inline int dither_of(const Pass* now) noexcept nogil:
    """Rounded to the nearest, a slow average would never move. Steps of the golden ratio even that out."""
    return <uint64_t>now.optimizer_steps * 40503 & 0xFFFF


cdef public struct SGD:
    real* params
    real* gradients
    uint8_t* inc  # optional without momentum
    bint is_narrow  # it holds bfloat16
    Py_ssize_t count
    double lr_scale
    real momentum, weight_decay
    bint nesterov


cdef public Py_ssize_t SGD_tasks(const SGD* k, const Pass* now) noexcept nogil:
    return count_flat_chunks(k.count)


cdef public void SGD_run(const SGD* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_flat_chunk(k.count, task)
    cdef real rate = task.now.rate * k.lr_scale, grad_scale = task.now.grad_scale
    cdef int dither = dither_of(task.now)
    cdef Py_ssize_t i
    cdef vec param, step, inc
    for i from chunk.first <= i < chunk.end by LANES:
        param = vload(k.params + i)
        step = vload(k.gradients + i) * grad_scale + param * k.weight_decay
        if k.momentum:
            inc = load_average(k.inc, i, k.is_narrow) * k.momentum + step
            store_average(k.inc, i, inc, k.is_narrow, dither)
            if k.nesterov:
                step += inc * k.momentum
            else:
                step = inc
        vstore(k.params + i, param - step * rate)
        vstore(k.gradients + i, vzero())


cdef public struct Adam:
    real* params
    real* gradients
    uint8_t* inc
    uint8_t* sq_avg
    bint is_narrow  # those two hold bfloat16
    Py_ssize_t count
    double lr_scale, beta1, beta2, eps, weight_decay
    bint decoupled  # weight decay shrinks the parameters instead of joining the gradient: AdamW


cdef public Py_ssize_t Adam_tasks(const Adam* k, const Pass* now) noexcept nogil:
    return count_flat_chunks(k.count)


cdef public void Adam_run(const Adam* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_flat_chunk(k.count, task)
    cdef real rate = task.now.rate * k.lr_scale / (1 - pow(k.beta1, task.now.optimizer_steps))
    cdef real unbias = 1 / sqrt(1 - pow(k.beta2, task.now.optimizer_steps))
    cdef real shrink = 1 - task.now.rate * k.lr_scale * k.weight_decay if k.decoupled else 1
    cdef real decay = 0 if k.decoupled else k.weight_decay
    cdef real inc_share = 1 - k.beta1, sq_share = 1 - k.beta2, beta2 = k.beta2
    cdef real grad_scale = task.now.grad_scale, eps = k.eps
    cdef int dither = dither_of(task.now)
    cdef Py_ssize_t i
    cdef vec param, gradient, inc, sq_avg
    for i from chunk.first <= i < chunk.end by LANES:
        param = vload(k.params + i)
        gradient = vload(k.gradients + i) * grad_scale + param * decay
        inc = load_average(k.inc, i, k.is_narrow)
        inc += (gradient - inc) * inc_share
        sq_avg = load_average(k.sq_avg, i, k.is_narrow) * beta2 + gradient * sq_share * gradient
        store_average(k.inc, i, inc, k.is_narrow, dither)
        store_average(k.sq_avg, i, sq_avg, k.is_narrow, dither)
        vstore(k.params + i, param * shrink - inc * rate / (vsqrt(sq_avg) * unbias + eps))
        vstore(k.gradients + i, vzero())
