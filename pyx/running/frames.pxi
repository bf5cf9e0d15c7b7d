# `prepare` for an exported library: a camera's frame becomes an input, byte for byte as _files/framing.py makes it.
# It works in strips of columns, so that frames of any size need the same 40 kB of stack.

from libc.math cimport fabs, floor, rint


cdef public enum Interpolation:
    BILINEAR
    BICUBIC
    NEAREST
    OPENCV


cdef public struct Framing:
    Py_ssize_t channels, rows, cols  # of the input
    bint channels_last, stretch, letterbox
    double crop
    Interpolation interpolation
    float divisor, bars  # a byte is divided by the first; the second is the byte of a letterbox's bars


cdef public struct Frame:
    const uint8_t* bytes
    Py_ssize_t height, width, channels, stride, pixel_stride
    bint bgr


cdef public struct Span:
    # Along one axis: the part of the frame's `cells` that is seen, and the part of the input that it fills.
    double start, end
    Py_ssize_t cells, first, count


cdef enum:
    MOST_TAPS = 2048
    STRIP = 32  # columns
    KEPT_ROWS = 32  # of a strip, once they are resized along it
    WEIGHT_BITS = 22


cdef inline Span span_of(
    const Framing* framing, Py_ssize_t cells, Py_ssize_t side, double fits, double fills
) noexcept nogil:
    cdef double kept = cells if framing.stretch or framing.letterbox else side * fills
    cdef double start = max((cells - kept * framing.crop) / 2, 0)
    cdef Py_ssize_t count = max(<Py_ssize_t>rint(cells * fits), 1) if framing.letterbox else side
    return Span(start, cells - start, cells, (side - count) // 2, count)


cdef public bint find_spans(const Framing* framing, const Frame* frame, Span* across, Span* down) noexcept nogil:
    """Returns false if the frame would shrink too much."""
    cdef double fits = min(<double>framing.cols / frame.width, <double>framing.rows / frame.height)
    cdef double fills = min(<double>frame.width / framing.cols, <double>frame.height / framing.rows)
    across[0] = span_of(framing, frame.width, framing.cols, fits, fills)
    down[0] = span_of(framing, frame.height, framing.rows, fits, fills)
    return 4 * max((across.end - across.start) / across.count, (down.end - down.start) / down.count) + 2 < MOST_TAPS


cdef inline double filter_at(Interpolation interpolation, double x) noexcept nogil:
    x = fabs(x)
    if interpolation == BILINEAR:
        return max(1 - x, 0)
    if x < 1:
        return (1.5 * x - 2.5) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2 else 0


cdef Py_ssize_t two_taps(
    const Span* span, Py_ssize_t i, bint is_across, Py_ssize_t* first, int32_t* weights
) noexcept nogil:
    cdef float place = span.start + (i + 0.5) * ((span.end - span.start) / span.count) - 0.5
    first[0] = <Py_ssize_t>floor(min(max(place, 0), span.cells - 1) if is_across else place)
    weights[1] = <int32_t>rint(min(max(place - <float>first[0], 0), 1) * 2048)
    weights[0] = 2048 - weights[1]
    return 2


cdef Py_ssize_t find_taps(
    Interpolation interpolation, const Span* span, Py_ssize_t i, bint is_across, Py_ssize_t* first, int32_t* weights
) noexcept nogil:
    """The frame's cells that make up the `i`th of the input. Returns how many there are."""
    cdef float start = span.start, length = <float>span.end - start  # Pillow takes them in single precision
    cdef double step = <double>length / span.count, width = max(step, 1), centre = start + step / 2, total = 0, weight
    cdef double reach = width * (2 if interpolation == BICUBIC else 1)
    cdef Py_ssize_t tap, count
    if interpolation == OPENCV:
        return two_taps(span, i, is_across, first, weights)
    if interpolation == NEAREST:
        for tap in range(i):  # a product would round otherwise
            centre += step
        first[0], weights[0] = <Py_ssize_t>centre, 1 << WEIGHT_BITS
        return 1
    centre = start + (i + 0.5) * step
    first[0] = max(<Py_ssize_t>(centre - reach + 0.5), 0)
    count = min(<Py_ssize_t>(centre + reach + 0.5), span.cells) - first[0]
    for tap in range(count):
        total += filter_at(interpolation, (tap + first[0] - centre + 0.5) * (1 / width))
    for tap in range(count):
        weight = filter_at(interpolation, (tap + first[0] - centre + 0.5) * (1 / width)) / (total if total else 1)
        weights[tap] = <int32_t>(weight * (1 << WEIGHT_BITS) + (-0.5 if weight < 0 else 0.5))
    return count


cdef inline void read_pixel(const Frame* frame, const uint8_t* at, Py_ssize_t channels, int32_t* pixel) noexcept nogil:
    """Unless the network takes a fourth channel, what is transparent is on white."""
    cdef Py_ssize_t c
    if frame.channels == 1:
        pixel[0] = pixel[1] = pixel[2] = at[0]
    else:
        pixel[0], pixel[1], pixel[2] = at[2 * frame.bgr], at[1], at[2 - 2 * frame.bgr]
    pixel[3] = at[3] if frame.channels == 4 else 255
    for c in range(3 if pixel[3] < 255 and channels < 4 else 0):
        pixel[c] = (pixel[c] * pixel[3] + 255 * (255 - pixel[3]) + 127) // 255
    if channels == 1:
        pixel[0] = (pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16


cdef inline int32_t as_byte(int32_t weighed) noexcept nogil:
    return min(max((weighed + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS, 0), 255)


cdef struct Strip:
    Py_ssize_t columns
    Py_ssize_t first[STRIP]
    Py_ssize_t taps[STRIP]
    int32_t weights[2 * MOST_TAPS]
    Py_ssize_t kept_rows[KEPT_ROWS]
    int16_t kept[KEPT_ROWS][4 * STRIP]


cdef const int16_t* resized_row(
    const Framing* framing, const Frame* frame, Strip* strip, Py_ssize_t row
) noexcept nogil:
    cdef int16_t* values = strip.kept[row % KEPT_ROWS]
    cdef const uint8_t* line = frame.bytes + row * frame.stride
    cdef const int32_t* weight = strip.weights
    cdef int32_t[4] pixel, sums
    cdef Py_ssize_t column, tap, c
    for column in range(strip.columns if strip.kept_rows[row % KEPT_ROWS] != row else 0):
        sums[:] = [0, 0, 0, 0]
        for tap in range(strip.first[column], strip.first[column] + strip.taps[column]):
            read_pixel(frame, line + min(tap, frame.width - 1) * frame.pixel_stride, framing.channels, pixel)
            for c in range(4):
                sums[c] += pixel[c] * weight[0]
            weight += 1
        for c in range(4):
            values[4 * column + c] = sums[c] >> 4 if framing.interpolation == OPENCV else as_byte(sums[c])
    strip.kept_rows[row % KEPT_ROWS] = row
    return values


cdef struct Steps:
    Py_ssize_t row, column, channel  # in the input


cdef void fill_strip(
    const Framing* framing, const Frame* frame, Strip* strip, const Span* down, float* x, Steps steps
) noexcept nogil:
    """`x` is at the strip's first pixel."""
    cdef bint is_opencv = framing.interpolation == OPENCV
    cdef Py_ssize_t row, first, tap, i, c
    cdef int32_t[MOST_TAPS] weights
    cdef int32_t[4 * STRIP] sums
    cdef const int16_t* values
    cdef float byte
    for row in range(down.count):
        memset(sums, 0, sizeof(sums))
        for tap in range(find_taps(framing.interpolation, down, row, False, &first, weights)):
            values = resized_row(framing, frame, strip, min(max(first + tap, 0), frame.height - 1))
            for i in range(4 * strip.columns):
                sums[i] += values[i] * weights[tap] >> 16 * is_opencv
        for i in range(strip.columns):
            for c in range(framing.channels):
                byte = (sums[4 * i + c] + 2) >> 2 if is_opencv else as_byte(sums[4 * i + c])
                x[row * steps.row + i * steps.column + c * steps.channel] = byte / framing.divisor


cdef public void resize_into_input(
    const Framing* framing, Frame frame, Span across, Span down, float* x
) noexcept nogil:
    cdef Py_ssize_t pixels = framing.rows * framing.cols, done = 0, used, i
    cdef Py_ssize_t width = framing.channels if framing.channels_last else 1
    cdef Steps steps = Steps(framing.cols * width, width, 1 if framing.channels_last else pixels)
    cdef Strip strip
    for i in range(framing.channels * pixels if framing.letterbox else 0):
        x[i] = framing.bars / framing.divisor
    x += down.first * steps.row + across.first * steps.column
    # Each direction rounds to bytes, so their order matters. Pillow starts downwards in a tall frame.
    if framing.interpolation != OPENCV and frame.height - down.count > 2 * max(frame.width - across.count, 0):
        across, down, steps.row, steps.column = down, across, steps.column, steps.row
        frame.width, frame.height = frame.height, frame.width
        frame.stride, frame.pixel_stride = frame.pixel_stride, frame.stride
    while done < across.count:
        i = used = 0
        while i < min(STRIP, across.count - done) and used < MOST_TAPS:
            strip.taps[i] = find_taps(
                framing.interpolation, &across, done + i, True, &strip.first[i], strip.weights + used
            )
            i, used = i + 1, used + strip.taps[i]
        strip.columns = i
        memset(strip.kept_rows, -1, sizeof(strip.kept_rows))
        fill_strip(framing, &frame, &strip, &down, x + done * steps.column, steps)
        done += strip.columns


cdef public double unframed(const Span* span, double place) noexcept nogil:
    """From the input's pixels. What would lie outside of the part that is seen is cut off."""
    return min(max((place - span.first) * (span.end - span.start) / span.count + span.start, span.start), span.end)
