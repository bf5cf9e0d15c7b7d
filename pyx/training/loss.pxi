# Losses.

cdef public struct Loss:
    # The base of these kernels.
    const stored* x
    stored* y  # optional: the scaled gradient
    double* sums  # of the loss, for each chunk
    Rows rows
    const double* factor  # optional: of a term in a sum of losses


cdef inline real gradient_scale(const Loss* k, const Pass* now) noexcept nogil:
    return now.loss_scale * (k.factor[0] if k.factor else 1)


cdef public struct TermTotal:
    # Adds a term of a sum of losses to the pass's total.
    const double* sums
    Rows rows
    const double* factor
    double* total  # the term's own, without the factor
    bint is_first


cdef public Py_ssize_t TermTotal_tasks(const TermTotal* k, const Pass* now) noexcept nogil:
    return 1


cdef public void TermTotal_run(const TermTotal* k, const Task* task) noexcept nogil:
    k.total[0] = sum_in_order(k.sums, count_chunks(k.rows, task.now))
    task.now.total = (0 if k.is_first else task.now.total) + k.factor[0] * k.total[0]


cdef public struct CrossEntropy:
    # A lane is a pixel, as in softmax.pxi. A pixel's target is `on_label` at its label, plus spread * weight at
    # every class.
    Loss base
    const double* labels  # which have passed `weigh_labels`
    const real* class_weights
    double ignored, smoothing
    bint normalises  # otherwise x holds logarithms of probabilities, which are taken as they are


cdef public Py_ssize_t CrossEntropy_tasks(const CrossEntropy* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void CrossEntropy_run(const CrossEntropy* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.base.rows, task)
    cdef real* columns = <real*>task.scratch
    cdef Py_ssize_t row, c, pixels, width = k.base.rows.width
    cdef const real* weights = k.class_weights
    cdef real scale = gradient_scale(&k.base, task.now), spread = k.smoothing / width, spread_total = 0
    cdef double loss = 0
    cdef vec label, on_label, peak, misfit, total, share, gradient
    cdef mask counts
    for c in range(width):
        spread_total += spread * weights[c]
    for row from chunk.first <= row < chunk.end by LANES:
        pixels = min(<Py_ssize_t>LANES, chunk.end - row)
        load_columns(k.base.x + row * width, pixels, width, columns)
        label = load_labels(k.labels + row, pixels, k.ignored)
        counts = vat_most(vzero(), label)
        peak = largest(columns, width) if k.normalises else vzero()

        on_label = misfit = vzero()  # misfit is the sum of target * (peak - x)
        for c in range(width):
            share = vsplat((1 - k.smoothing) * weights[c])
            on_label = vselect(vequal(label, vsplat(c)), share, on_label)
            misfit += vselect(vequal(label, vsplat(c)), share * (peak - vload(columns + c * LANES)), vzero())
            if spread:
                misfit += (peak - vload(columns + c * LANES)) * (spread * weights[c])
        share = vzero()
        if k.normalises:
            total = exponentiate(columns, width, peak)
            misfit += (on_label + spread_total) * vlog(total)
            share = (on_label + spread_total) / total
        loss += vsum(vselect(counts, misfit, vzero()))

        if k.base.y:
            for c in range(width):
                gradient = vload(columns + c * LANES) * share - spread * weights[c]
                gradient -= vselect(vequal(label, vsplat(c)), on_label, vzero())
                vstore(columns + c * LANES, vselect(counts, gradient * scale, vzero()))
            store_columns(columns, pixels, width, k.base.y + row * width)
    k.base.sums[task.number] = loss


cdef inline vec load_labels(const double* labels, Py_ssize_t count, double ignored) noexcept nogil:
    """-1 where a label is ignored, and past the last."""
    cdef real lanes[LANES]
    cdef Py_ssize_t i
    vstore(lanes, vsplat(-1))
    for i in range(count):
        lanes[i] = -1 if labels[i] == ignored else labels[i]
    return vload(lanes)


cdef public struct SquaredError:
    Loss base
    const stored* targets
    const real* factors  # optional: for each channel, repeated for one vector more


cdef public Py_ssize_t SquaredError_tasks(const SquaredError* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void SquaredError_run(const SquaredError* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.base.rows, task)
    cdef Py_ssize_t i, stop = chunk.end * k.base.rows.width
    cdef real scale = 2 * gradient_scale(&k.base, task.now)
    cdef vec error, weighted, loss = vzero()
    for i from chunk.first * k.base.rows.width <= i < stop by LANES:
        error = mload(k.base.x + i, stop - i) - mload(k.targets + i, stop - i)
        weighted = error * vload(k.factors + i % k.base.rows.width) if k.factors else error
        loss += weighted * error
        if k.base.y:
            mstore(k.base.y + i, weighted * scale, stop - i)
    k.base.sums[task.number] = vsum(loss)


cdef inline vec softplus(vec x) noexcept nogil:
    """log(1 + e^x), without overflow."""
    return vmax(x, vzero()) + log_one_plus(vexp(-vmax(x, -x)))


cdef public struct BinaryCrossEntropy:
    Loss base
    const stored* targets
    const real* pos_weights  # a value per channel and then LANES more, in the same cycle


cdef public Py_ssize_t BinaryCrossEntropy_tasks(const BinaryCrossEntropy* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void BinaryCrossEntropy_run(const BinaryCrossEntropy* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.base.rows, task)
    cdef Py_ssize_t i, stop = chunk.end * k.base.rows.width
    cdef real scale = gradient_scale(&k.base, task.now)
    cdef vec x, target, positive, negative, loss = vzero()
    for i from chunk.first * k.base.rows.width <= i < stop by LANES:
        x, target = mload(k.base.x + i, stop - i), mload(k.targets + i, stop - i)
        positive, negative = target * vload(k.pos_weights + i % k.base.rows.width), vsplat(1) - target
        loss += vselect(vfirst(stop - i), positive * softplus(-x) + negative * softplus(x), vzero())
        if k.base.y:
            mstore(k.base.y + i, (negative * sigmoid(x) - positive * sigmoid(-x)) * scale, stop - i)
    k.base.sums[task.number] = vsum(loss)


cdef public struct Logits:
    # Turns probabilities into what a loss takes: y = log(p), or with `odds`, log(p) - log(1 - p).
    # With `dy` given, y = dy * the slope of that. The limits at 0 and 1 are those of PyTorch's BCELoss.
    const stored* x
    const stored* dy  # optional
    stored* y
    Rows rows
    bint odds
    bint of_logarithms  # x is log(p)


cdef public Py_ssize_t Logits_tasks(const Logits* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Logits_run(const Logits* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef Py_ssize_t i, stop = chunk.end * k.rows.width
    cdef vec x, p, y, one = vsplat(1)
    for i from chunk.first * k.rows.width <= i < stop by LANES:
        x = mload(k.x + i, stop - i)
        p = vexp(x) if k.of_logarithms else x
        if k.dy:
            y = one if k.of_logarithms else limited_inverse(p)
            if k.odds:
                y += limited_inverse(one - p) * (p if k.of_logarithms else one)
            y *= mload(k.dy + i, stop - i)
        else:
            y = x if k.of_logarithms else limited_log(p)
            if k.odds:
                y -= limited_log(one - p)
        mstore(k.y + i, y, stop - i)


cdef inline vec limited_log(vec p) noexcept nogil:
    """-100 where p is as good as zero. A NaN is passed on."""
    return vselect(vless(p, vsplat(1e-37)), vsplat(-100), vlog(p))


cdef inline vec limited_inverse(vec p) noexcept nogil:
    return vsplat(1) / vselect(vless(p, vsplat(1e-12)), vsplat(1e-12), p)
