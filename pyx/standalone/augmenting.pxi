# Random changes to channels-first images, for `Augment`, which draws them.

cdef enum:
    RUN_LENGTH = 256  # pixels of a row that are sampled at a time


cdef public struct Warp:
    # An image's pixel (row, column) is taken from its source at `places` times (row, column, 1). Beyond its edges, the
    # source is mirrored, unless it `fills`. A task takes one image.
    const real* x
    real* y
    const double* places  # 2×3 for each image
    Py_ssize_t images, channels, rows, cols
    bint nearest  # for masks, whose values must not be mixed
    bint fills  # for boxes, since an object's mirror image would have none
    real fill


cdef public Py_ssize_t Warp_tasks(const Warp* k, const Pass* now) noexcept nogil:
    return k.images


cdef inline double mirrored(double place, Py_ssize_t last) noexcept nogil:
    if 0 <= place <= last:
        return place
    return last - fabs(last - fmod(fabs(place), 2 * last)) if last else 0


cdef public void Warp_run(const Warp* k, const Task* task) noexcept nogil:
    cdef const double* places = k.places + 6 * task.number
    cdef Py_ssize_t corners[RUN_LENGTH]
    cdef real downs[RUN_LENGTH]
    cdef real rights[RUN_LENGTH]
    cdef bint is_outside[RUN_LENGTH]
    cdef Py_ssize_t row, first, count, i, c, top, left, rows = k.rows, cols = k.cols
    cdef Py_ssize_t below = cols if rows > 1 else 0, beside = cols > 1
    cdef double down, right
    cdef real upper, lower
    cdef const real* plane
    cdef const real* cell
    cdef real* y
    for row in range(rows):
        for first from 0 <= first < cols by RUN_LENGTH:
            count = min(<Py_ssize_t>RUN_LENGTH, cols - first)
            for i in range(count):
                down = places[0] * row + places[1] * (first + i) + places[2]
                right = places[3] * row + places[4] * (first + i) + places[5]
                is_outside[i] = k.fills and not (-0.5 <= down <= rows - 0.5 and -0.5 <= right <= cols - 0.5)
                down, right = mirrored(down, rows - 1), mirrored(right, cols - 1)
                if k.nearest:
                    top, left = <Py_ssize_t>(down + 0.5), <Py_ssize_t>(right + 0.5)
                else:
                    top, left = min(<Py_ssize_t>down, max(rows - 2, 0)), min(<Py_ssize_t>right, max(cols - 2, 0))
                corners[i], downs[i], rights[i] = top * cols + left, down - top, right - left
            for c in range(k.channels):
                plane = k.x + (task.number * k.channels + c) * rows * cols
                y = k.y + ((task.number * k.channels + c) * rows + row) * cols + first
                if k.nearest:
                    for i in range(count):
                        y[i] = plane[corners[i]]
                    continue
                for i in range(count):
                    cell = plane + corners[i]
                    upper = cell[0] + (cell[beside] - cell[0]) * rights[i]
                    lower = cell[below] + (cell[below + beside] - cell[below]) * rights[i]
                    y[i] = k.fill if is_outside[i] else upper + (lower - upper) * downs[i]


cdef public struct Recolour:
    # In place: channel * gain + grey * grey's gain + offset + noise, within limits. A task takes one image.
    real* values
    const real* tones  # for each image and channel: those two gains, the offset and the deviation of the noise
    Py_ssize_t images, channels, pixels
    real low, high
    uint64_t key


cdef public Py_ssize_t Recolour_tasks(const Recolour* k, const Pass* now) noexcept nogil:
    return k.images


cdef inline real bell(uint32_t bits) noexcept nogil:
    """The sum of four random bytes, scaled to a deviation of one."""
    cdef uint32_t pairs = (bits & 0x00FF00FFU) + (bits >> 8 & 0x00FF00FFU)
    return <real>(<int32_t>((pairs & 0xFFFFU) + (pairs >> 16)) - 510) * <real>0.0067659


cdef public void Recolour_run(const Recolour* k, const Task* task) noexcept nogil:
    cdef real greys[RUN_LENGTH]
    cdef real* image = k.values + task.number * k.channels * k.pixels
    cdef real* run
    cdef const real* tone
    cdef real gain, of_grey, offset, deviation, value, low = k.low, high = k.high
    cdef Py_ssize_t first, count, c, i
    cdef uint64_t key
    clear(greys, RUN_LENGTH)
    for first from 0 <= first < k.pixels by RUN_LENGTH:
        count, run = min(<Py_ssize_t>RUN_LENGTH, k.pixels - first), image + first
        if k.channels == 3:
            for i in range(count):
                greys[i] = <real>0.299 * run[i] + <real>0.587 * run[k.pixels + i] + <real>0.114 * run[2 * k.pixels + i]
        for c in range(k.channels):
            run, tone = image + c * k.pixels + first, k.tones + 4 * (task.number * k.channels + c)
            gain, of_grey, offset, deviation = tone[0], tone[1], tone[2], tone[3]
            key = mix_keys(k.key, task.number * k.channels + c)
            for i in range(count):
                value = run[i] * gain + greys[i] * of_grey + offset + bell(random_bits(key, first + i)) * deviation
                value = low if value < low else value
                run[i] = high if value > high else value
