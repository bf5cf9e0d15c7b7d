# The losses for outliers, rare classes, overlap and soft labels. Where there is a softmax, a lane is a pixel.

cdef public struct AbsoluteError:
    # Huber's loss, which is quadratic up to `delta`. With a delta of zero, the absolute error itself.
    Loss base
    const stored* targets
    real delta


cdef public Py_ssize_t AbsoluteError_tasks(const AbsoluteError* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void AbsoluteError_run(const AbsoluteError* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.base.rows, task)
    cdef Py_ssize_t i, stop = chunk.end * k.base.rows.width
    cdef real scale = gradient_scale(&k.base, task.now)
    cdef vec error, slope, loss = vzero()
    for i from chunk.first * k.base.rows.width <= i < stop by LANES:
        error = mload(k.base.x + i, stop - i) - mload(k.targets + i, stop - i)
        if k.delta:
            slope = vmin(vmax(error, vsplat(-k.delta)), vsplat(k.delta))
            loss += slope * (error - slope * vsplat(0.5))
        else:
            slope = vselect(vless(error, vzero()), vsplat(-1), vselect(vless(vzero(), error), vsplat(1), vzero()))
            loss += vabs(error)
        if k.base.y:
            mstore(k.base.y + i, slope * scale, stop - i)
    k.base.sums[task.number] = vsum(loss)


cdef public struct Focal:
    # -(1 - p)^gamma * log(p), where p is the probability of the label.
    Loss base
    const double* labels
    const real* class_weights
    double ignored
    real gamma


cdef public Py_ssize_t Focal_tasks(const Focal* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void Focal_run(const Focal* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.base.rows, task)
    cdef real* columns = <real*>task.scratch
    cdef Py_ssize_t row, c, pixels, width = k.base.rows.width
    cdef real scale = gradient_scale(&k.base, task.now)
    cdef double loss = 0
    cdef vec label, peak, weight, log_p, total, miss, slope, chance
    cdef mask counts
    for row from chunk.first <= row < chunk.end by LANES:
        pixels = min(<Py_ssize_t>LANES, chunk.end - row)
        load_columns(k.base.x + row * width, pixels, width, columns)
        label = load_labels(k.labels + row, pixels, k.ignored)
        counts, peak = vat_most(vzero(), label), largest(columns, width)
        weight = log_p = miss = vzero()
        for c in range(width):
            weight = vselect(vequal(label, vsplat(c)), vsplat(k.class_weights[c]), weight)
            log_p = vselect(vequal(label, vsplat(c)), vload(columns + c * LANES) - peak, log_p)
        total = exponentiate(columns, width, peak)
        for c in range(width):  # as 1 - p, it would be lost when p is near 1
            miss += vselect(vequal(label, vsplat(c)), vzero(), vload(columns + c * LANES))
        miss = vmax(miss / total, vsplat(1e-30))
        log_p = vselect(vless(miss, vsplat(0.5)), -log_one_plus(miss / (vsplat(1) - miss)), log_p - vlog(total))
        weight *= vexp(vlog(miss) * k.gamma)
        loss -= vsum(vselect(counts, weight * log_p, vzero()))
        if k.base.y:
            slope = weight * (vsplat(1) - vexp(log_p) * log_p / miss * k.gamma) * scale
            for c in range(width):
                chance = vselect(vequal(label, vsplat(c)), -miss, vload(columns + c * LANES) / total)
                vstore(columns + c * LANES, vselect(counts, chance * slope, vzero()))
            store_columns(columns, pixels, width, k.base.y + row * width)
    k.base.sums[task.number] = loss


cdef public struct BinaryFocal:
    Loss base
    const stored* targets
    const real* pos_weights  # as for BinaryCrossEntropy
    real gamma


cdef public Py_ssize_t BinaryFocal_tasks(const BinaryFocal* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void BinaryFocal_run(const BinaryFocal* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.base.rows, task)
    cdef Py_ssize_t i, stop = chunk.end * k.base.rows.width
    cdef real scale = gradient_scale(&k.base, task.now)
    cdef vec x, target, up, down, yes, no, positive, negative, slope, loss = vzero()
    for i from chunk.first * k.base.rows.width <= i < stop by LANES:
        x, target = mload(k.base.x + i, stop - i), mload(k.targets + i, stop - i)
        up, down, yes, no = softplus(x), softplus(-x), sigmoid(x), sigmoid(-x)
        positive = target * vload(k.pos_weights + i % k.base.rows.width) * vexp(-up * k.gamma)
        negative = (vsplat(1) - target) * vexp(-down * k.gamma)
        loss += vselect(vfirst(stop - i), positive * down + negative * up, vzero())
        if k.base.y:
            slope = negative * (yes + no * up * k.gamma) - positive * (no + yes * down * k.gamma)
            mstore(k.base.y + i, slope * scale, stop - i)
    k.base.sums[task.number] = vsum(loss)


cdef public struct SoftCrossEntropy:
    # Its scratch has two sets of columns.
    Loss base
    const stored* targets
    const real* class_weights


cdef public Py_ssize_t SoftCrossEntropy_tasks(const SoftCrossEntropy* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef public void SoftCrossEntropy_run(const SoftCrossEntropy* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.base.rows, task)
    cdef Py_ssize_t row, c, pixels, width = k.base.rows.width
    cdef real* columns = <real*>task.scratch
    cdef real* targets = columns + width * LANES
    cdef real scale = gradient_scale(&k.base, task.now)
    cdef double loss = 0
    cdef vec peak, target, whole, misfit, total
    for row from chunk.first <= row < chunk.end by LANES:
        pixels = min(<Py_ssize_t>LANES, chunk.end - row)
        load_columns(k.base.x + row * width, pixels, width, columns)
        load_columns(k.targets + row * width, pixels, width, targets)
        peak, whole, misfit = largest(columns, width), vzero(), vzero()
        for c in range(width):
            target = vload(targets + c * LANES) * k.class_weights[c]
            whole += target
            misfit += target * (peak - vload(columns + c * LANES))
        total = exponentiate(columns, width, peak)
        loss += vsum(misfit + whole * vlog(total))
        if k.base.y:
            for c in range(width):
                target = vload(targets + c * LANES) * k.class_weights[c]
                vstore(columns + c * LANES, (vload(columns + c * LANES) * whole / total - target) * scale)
            store_columns(columns, pixels, width, k.base.y + row * width)
    k.base.sums[task.number] = loss


cdef public struct Dice:
    # 1 - (2 * overlap + smooth) / (sizes + smooth), averaged over an image's classes. A task takes one image.
    # Its scratch has five sets of columns.
    Loss base
    const double* labels  # optional: with these, the chances are a softmax
    const stored* targets  # optional: with these, a sigmoid
    double ignored
    real smooth
    bint present_only  # a class that an image lacks adds nothing


cdef public Py_ssize_t Dice_tasks(const Dice* k, const Pass* now) noexcept nogil:
    return count_chunks(k.base.rows, now)


cdef void load_chances(const Dice* k, Py_ssize_t row, Py_ssize_t pixels, real* chances, real* truths) noexcept nogil:
    """Both are zero for a pixel that does not count."""
    cdef Py_ssize_t c, width = k.base.rows.width
    cdef vec label, total
    load_columns(k.base.x + row * width, pixels, width, chances)
    if k.targets:
        load_columns(k.targets + row * width, pixels, width, truths)
        for c in range(width):
            vstore(chances + c * LANES, vselect(vfirst(pixels), sigmoid(vload(chances + c * LANES)), vzero()))
        return
    label = load_labels(k.labels + row, pixels, k.ignored)
    total = exponentiate(chances, width, largest(chances, width))
    for c in range(width):
        vstore(chances + c * LANES, vselect(vat_most(vzero(), label), vload(chances + c * LANES) / total, vzero()))
        vstore(truths + c * LANES, vselect(vequal(label, vsplat(c)), vsplat(1), vzero()))


cdef public void Dice_run(const Dice* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.base.rows, task)
    cdef Py_ssize_t row, c, pixels, width = k.base.rows.width, span = width * LANES
    cdef real* chances = <real*>task.scratch
    cdef real* truths = chances + span
    cdef real* overlaps = truths + span
    cdef real* sizes = overlaps + span
    cdef real* areas = sizes + span
    cdef real size, score, scale = gradient_scale(&k.base, task.now) / width
    cdef double loss = 0
    cdef vec p, slope, common
    clear(overlaps, 3 * span)
    for row from chunk.first <= row < chunk.end by LANES:
        load_chances(k, row, min(<Py_ssize_t>LANES, chunk.end - row), chances, truths)
        for c from 0 <= c < span by LANES:
            vstore(overlaps + c, vload(overlaps + c) + vload(chances + c) * vload(truths + c))
            vstore(sizes + c, vload(sizes + c) + vload(chances + c) + vload(truths + c))
            vstore(areas + c, vload(areas + c) + vload(truths + c))
    for c from 0 <= c < span by LANES:
        size = vsum(vload(sizes + c)) + k.smooth
        score = (2 * vsum(vload(overlaps + c)) + k.smooth) / size
        if k.present_only and not vsum(vload(areas + c)):
            overlaps[c] = sizes[c] = 0
            continue
        loss += 1 - score
        overlaps[c], sizes[c] = 2 * scale / size, score * scale / size  # a chance's slope is sizes - overlaps * truth
    k.base.sums[task.number] = loss / width
    if not k.base.y:
        return
    for row from chunk.first <= row < chunk.end by LANES:
        pixels, common = min(<Py_ssize_t>LANES, chunk.end - row), vzero()
        load_chances(k, row, pixels, chances, truths)
        for c from 0 <= c < span by LANES:
            vstore(truths + c, vsplat(sizes[c]) - vload(truths + c) * overlaps[c])
            common += vload(truths + c) * vload(chances + c)
        for c from 0 <= c < span by LANES:
            p, slope = vload(chances + c), vload(truths + c)
            if k.targets:
                common = slope * p
            vstore(chances + c, p * (slope - common))
        store_columns(chances, pixels, width, k.base.y + row * width)
