# Batch norm, as partial sums, a reduction over all layer copies, and an apply, in both directions.

cdef public struct Moments:
    double count, mean
    double squares  # the sum of squared deviations from the mean


cdef inline void merge_moments(Moments* into, Moments other) noexcept nogil:
    cdef double shift = other.mean - into.mean, share
    if other.count > 0:
        share = other.count / (into.count + other.count)
        into.squares += other.squares + shift * shift * into.count * share
        into.mean += shift * share
        into.count += other.count


cdef public struct BatchStatistics:
    # Gives what normalises the whole batch, (x + minus_mean) * scale, and stages its moments.
    Reduction base
    const real* weight
    real* minus_mean
    real* inverse_std
    real* scale
    Moments* staged
    double eps


cdef public Py_ssize_t BatchStatistics_tasks(const BatchStatistics* k, const Pass* now) noexcept nogil:
    return count_channel_tasks(&k.base)


cdef public void BatchStatistics_run(const BatchStatistics* k, const Task* task) noexcept nogil:
    cdef Channels channels = find_channels(&k.base, task)
    cdef Moments batch[SUM_CHANNELS]
    cdef Py_ssize_t peer, c, first = channels.first
    memset(batch, 0, sizeof(batch))
    for peer in range(-task.now.copy, task.now.copies - task.now.copy):
        merge_parts(&k[peer].base, task.now + peer, first, channels.count, batch)
    for c in range(channels.count):
        k.minus_mean[first + c] = -batch[c].mean
        k.inverse_std[first + c] = 1 / sqrt(batch[c].squares / max(batch[c].count, 1) + k.eps)
        k.scale[first + c] = k.weight[first + c] * k.inverse_std[first + c]
        if task.now.copy == 0:
            merge_moments(&k.staged[first + c], batch[c])


cdef void merge_parts(
    const Reduction* k, const Pass* now, Py_ssize_t first, Py_ssize_t count, Moments* moments
) noexcept nogil:
    """Moves every part's sums to the first part's pivot, where they simply add up."""
    cdef double totals[SUM_CHANNELS]
    cdef double squares[SUM_CHANNELS]
    cdef const real* pivots = k.x + first
    cdef const real* sums
    cdef Py_ssize_t part, c, width = k.parts.width
    cdef double n = 0, pixels, shift
    memset(totals, 0, sizeof(totals))
    memset(squares, 0, sizeof(squares))
    for part in range(count_parts(k.parts, now)):
        sums = k.x + 4 * part * width + first
        pixels = sums[3 * width]
        n += pixels
        for c in range(count):
            shift = <double>sums[c] - pivots[c]
            totals[c] += sums[width + c] + pixels * shift
            squares[c] += sums[2 * width + c] + shift * (2.0 * sums[width + c] + pixels * shift)
    for c in range(count if n else 0):
        shift = totals[c] / n
        merge_moments(&moments[c], Moments(n, pivots[c] + shift, max(squares[c] - n * shift * shift, 0)))


cdef public struct BatchNormSums:
    # From the column sums of dy and dy * (x - mean): the parameters' gradients, and the terms of dx.
    Reduction base
    const real* inverse_std
    real* weight_gradient
    real* bias_gradient
    real* mean_dy
    real* slope
    Py_ssize_t pixels  # per image


cdef public Py_ssize_t BatchNormSums_tasks(const BatchNormSums* k, const Pass* now) noexcept nogil:
    return count_channel_tasks(&k.base)


cdef public void BatchNormSums_run(const BatchNormSums* k, const Task* task) noexcept nogil:
    cdef Channels channels = find_channels(&k.base, task)
    cdef double plain[SUM_CHANNELS]
    cdef double products[SUM_CHANNELS]
    cdef double n = 0
    cdef Py_ssize_t peer, c, first = channels.first
    accumulate_column_sums(&k.base, task.now, 0, channels, NULL, k.bias_gradient)
    accumulate_column_sums(&k.base, task.now, 1, channels, k.inverse_std, k.weight_gradient)
    memset(plain, 0, sizeof(plain))
    memset(products, 0, sizeof(products))
    for peer in range(-task.now.copy, task.now.copies - task.now.copy):
        add_column_sums(&k[peer].base, task.now + peer, 0, channels, plain)
        add_column_sums(&k[peer].base, task.now + peer, 1, channels, products)
        n += task.now[peer].batch * k.pixels
    n = max(n, 1)  # a rank's share of a batch may be empty
    for c in range(channels.count):
        k.mean_dy[first + c] = plain[c] / n
        k.slope[first + c] = products[c] / n * k.inverse_std[first + c] * k.inverse_std[first + c]


cdef public struct BatchNormGradient:
    # dx = (dy - mean_dy - (x + minus_mean) * slope) * gain.
    const stored* x
    const stored* dy
    const real* minus_mean
    const real* mean_dy
    const real* slope
    const real* gain
    stored* y
    Rows rows
    Epilogue epilogue
    PartialSums partial_sums  # optional


cdef public Py_ssize_t BatchNormGradient_tasks(const BatchNormGradient* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void BatchNormGradient_run(const BatchNormGradient* k, const Task* task) noexcept nogil:
    cdef Chunk chunk = find_chunk(k.rows, task)
    cdef BatchNormGradient own = k[0]  # on the stack, no store can be taken to change it
    cdef vec values[STRIP]
    cdef Py_ssize_t pixels[STRIP]
    cdef Py_ssize_t row, c, i, lanes, width = k.rows.width, lead = STRIP * width + READ_AHEAD
    cdef vec minus_mean, mean_dy, slope, gain, centered
    for row from chunk.first <= row < chunk.end by STRIP:
        list_strip(pixels, row, chunk.end, width)
        for c from 0 <= c < width by LANES:
            lanes = width - c
            minus_mean, mean_dy = vload_part(k.minus_mean + c, lanes), vload_part(k.mean_dy + c, lanes)
            slope, gain = vload_part(k.slope + c, lanes), vload_part(k.gain + c, lanes)
            for i in range(STRIP):
                centered = stream_load(own.x + pixels[i] + c, lanes, lead) + minus_mean
                values[i] = (stream_load(own.dy + pixels[i] + c, lanes, lead) - mean_dy - centered * slope) * gain
            finish_strip(&own.epilogue, values, own.y, pixels, c, width)
    finish_chunk(&k.epilogue, &k.partial_sums, k.y, k.rows, task)


cdef public struct FreezeBatchNorm:
    # Turns the running statistics into a scale and a shift.
    const real* weight
    const real* bias
    const real* running_mean
    const real* running_var
    real* scale
    real* shift
    Py_ssize_t channels
    double eps


cdef public Py_ssize_t FreezeBatchNorm_tasks(const FreezeBatchNorm* k, const Pass* now) noexcept nogil:
    return 1


cdef public void FreezeBatchNorm_run(const FreezeBatchNorm* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(k.channels):
        k.scale[c] = k.weight[c] / sqrt(k.running_var[c] + k.eps)
        k.shift[c] = k.bias[c] - <double>k.running_mean[c] * k.scale[c]


cdef public struct CommitStatistics:
    # Moves the running statistics towards the staged ones, and clears those.
    real* running_mean
    real* running_var
    Moments* staged
    Py_ssize_t channels
    double momentum


cdef public Py_ssize_t CommitStatistics_tasks(const CommitStatistics* k, const Pass* now) noexcept nogil:
    return 1


cdef public void CommitStatistics_run(const CommitStatistics* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t c
    cdef Moments seen
    for c in range(k.channels):
        seen = k.staged[c]
        if seen.count > 1:  # one value has no variance
            k.running_mean[c] += k.momentum * (seen.mean - k.running_mean[c])
            k.running_var[c] += k.momentum * (seen.squares / (seen.count - 1) - k.running_var[c])
        k.staged[c] = Moments(0, 0, 0)
