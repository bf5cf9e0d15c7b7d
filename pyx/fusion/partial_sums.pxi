# Partial sums per channel over a region of a map. Whoever writes a region can take them while it is in the cache.

cdef enum:
    SUM_STRIP = 8  # pixels that are summed in registers before they join the sums in memory


cdef public struct PartialSums:
    # Each region has its own part of `moments` or of `sums`, with a row of the map's width per figure.
    real* moments  # optional: [part][pivot, sum of (value - pivot), sum of its square, count]
    real* sums  # optional: [part][sum of the values, sum of value * (partner + offset)]
    const stored* partner  # optional, shaped like the map
    const real* offset  # optional, per channel


cdef void take_partial_sums(
    const PartialSums* wanted, const stored* values, Region region, Py_ssize_t part
) noexcept nogil:
    if wanted.moments:
        take_moments(values, region, wanted.moments + 4 * part * region.width + region.channel)
    if wanted.sums:
        take_sums(wanted, values, region, wanted.sums + 2 * part * region.width + region.channel)


cdef void take_moments(const stored* values, Region region, real* pivots) noexcept nogil:
    """The pivot is the mean of a few pixels, so that a large mean costs no precision."""
    cdef Py_ssize_t c, i, lanes, few = min(<Py_ssize_t>SUM_STRIP, region.pixels)
    cdef const stored* corner = values + region.first + region.channel
    cdef vec first, total
    for c from 0 <= c < region.channels by LANES:
        lanes = region.channels - c
        first, total = mload(corner + c, lanes), vzero()
        for i in range(few):
            total += mload(corner + i * region.width + c, lanes) - first
        vstore_part(pivots + c, first + total / vsplat(few), lanes)
        vstore_part(pivots + 3 * region.width + c, vsplat(region.runs * region.pixels), lanes)
    sum_region(values, values, region, pivots, pivots + region.width, True)


cdef void take_sums(const PartialSums* wanted, const stored* values, Region region, real* sums) noexcept nogil:
    sum_region(values, wanted.partner, region, wanted.offset + region.channel if wanted.offset else NULL, sums, False)


cdef inline void sum_region(
    const stored* values, const stored* partner, Region region, const real* offsets, real* sums, bint deviations
) noexcept nogil:
    """Writes two rows of sums: of the `deviations` from the offsets and their squares, or those of `sums` above."""
    cdef Py_ssize_t run, pixel, c, i, at, lanes, width = region.width
    cdef Py_ssize_t lead = max(lead_of(read_only(values, width), region.channels), SUM_STRIP * width)
    cdef vec offset = vzero(), value, total, product
    clear(sums, region.channels)
    clear(sums + width, region.channels)
    for run in range(region.runs):
        for pixel from 0 <= pixel < region.pixels by SUM_STRIP:
            for c from 0 <= c < region.channels by LANES:
                at = region.first + run * region.run_pitch + pixel * width + region.channel + c
                lanes = region.channels - c
                total = product = vzero()
                if offsets:
                    offset = vload_part(offsets + c, lanes)
                for i in range(min(<Py_ssize_t>SUM_STRIP, region.pixels - pixel)):
                    value = stream_load(values + at + i * width, lanes, lead)
                    if deviations:
                        value -= offset
                        product += value * value
                    elif partner:
                        product += value * (stream_load(partner + at + i * width, lanes, lead) + offset)
                    total += value
                vstore_part(sums + c, vload_part(sums + c, lanes) + total, lanes)
                vstore_part(sums + width + c, vload_part(sums + width + c, lanes) + product, lanes)


cdef public struct TakePartialSums:
    # Partial sums on their own, for a map whose writer cannot take them.
    const stored* x
    Rows rows
    PartialSums partial_sums


cdef public Py_ssize_t TakePartialSums_tasks(const TakePartialSums* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void TakePartialSums_run(const TakePartialSums* k, const Task* task) noexcept nogil:
    take_partial_sums(&k.partial_sums, k.x, chunk_region(k.rows, task), task.number)
