# Partial sums per channel over a region of a map. Whoever writes a region can take them while it is in the cache.

cdef enum:
    SUM_STRIP = 8  # pixels that are summed in registers before they join the sums in memory


cdef struct Region:
    # `runs` stretches of `pixels` pixels each, in `channels` of a map's `width` channels.
    Py_ssize_t first  # the offset of the first pixel's channel 0
    Py_ssize_t runs, run_pitch, pixels
    Py_ssize_t channel, channels, width


cdef struct PartialSums:
    # Either may be NULL. Each region has its own part of them, with a row of the map's width per figure.
    real* moments  # [part][pivot, sum of (value - pivot), sum of its square, count]
    real* sums  # [part][sum of the values, sum of value * (partner + offset)]
    const real* partner  # shaped like the map, or NULL
    const real* offset  # per channel


cdef inline Region whole_rows(Py_ssize_t first, Py_ssize_t end, Py_ssize_t width) noexcept nogil:
    return Region(first * width, 1, 0, end - first, 0, width, width)


cdef void take_partial_sums(
    const PartialSums* wanted, const real* values, Region region, Py_ssize_t part
) noexcept nogil:
    if wanted.moments:
        take_moments(values, region, wanted.moments + 4 * part * region.width + region.channel)
    if wanted.sums:
        take_sums(wanted, values, region, wanted.sums + 2 * part * region.width + region.channel)


cdef void take_moments(const real* values, Region region, real* pivots) noexcept nogil:
    """The pivot is the mean of a few pixels, so that a large mean costs no precision."""
    cdef Py_ssize_t c, i, lanes, few = min(<Py_ssize_t>SUM_STRIP, region.pixels)
    cdef const real* corner = values + region.first + region.channel
    cdef vec first, total
    for c from 0 <= c < region.channels by LANES:
        lanes = region.channels - c
        first, total = vload_part(corner + c, lanes), vzero()
        for i in range(few):
            total += vload_part(corner + i * region.width + c, lanes) - first
        vstore_part(pivots + c, first + total / vsplat(few), lanes)
        vstore_part(pivots + 3 * region.width + c, vsplat(region.runs * region.pixels), lanes)
    sum_region(values, values, region, pivots, pivots + region.width, True)


cdef void take_sums(const PartialSums* wanted, const real* values, Region region, real* sums) noexcept nogil:
    sum_region(values, wanted.partner, region, wanted.offset + region.channel if wanted.partner else NULL, sums, False)


cdef inline void sum_region(
    const real* values, const real* partner, Region region, const real* offsets, real* sums, bint deviations
) noexcept nogil:
    """Writes two rows of sums: of the `deviations` from the offsets and their squares, or those of `sums` above."""
    cdef Py_ssize_t run, pixel, c, i, at, lanes, width = region.width
    cdef vec offset = vzero(), value, total, product
    clear(sums, region.channels)
    clear(sums + width, region.channels)
    for run in range(region.runs):
        for pixel from 0 <= pixel < region.pixels by SUM_STRIP:
            for c from 0 <= c < region.channels by LANES:
                at = region.first + run * region.run_pitch + pixel * width + region.channel + c
                lanes = region.channels - c
                total = product = vzero()
                if partner:
                    offset = vload_part(offsets + c, lanes)
                for i in range(min(<Py_ssize_t>SUM_STRIP, region.pixels - pixel)):
                    value = vload_part(values + at + i * width, lanes)
                    if deviations:
                        value -= offset
                        product += value * value
                    elif partner:
                        product += value * (vload_part(partner + at + i * width, lanes) + offset)
                    total += value
                vstore_part(sums + c, vload_part(sums + c, lanes) + total, lanes)
                vstore_part(sums + width + c, vload_part(sums + width + c, lanes) + product, lanes)


cdef class SummingKernel(MapReader):
    cdef PartialSums partial_sums

    def __init__(self, cnn, moments=None, sums=None, partner=None, offset=None, **attributes):
        super().__init__(cnn, **attributes)
        self.partial_sums = PartialSums(address(moments), address(sums), address(partner), address(offset))


cdef class TakePartialSums(SummingKernel):
    """Partial sums on their own, with a part per chunk of x."""

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        take_partial_sums(&self.partial_sums, &self.x[0], whole_rows(first, end, self.width), first // self.chunk)
