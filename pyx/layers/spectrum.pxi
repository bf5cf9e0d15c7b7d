# The power spectrum of a signal's frames, by Stockham's FFT for any size.
#
# It computes in double precision: in single, a loud tone's rounding would drown the quiet bands of its frame.

cdef enum:
    FRAMES_AT_ONCE = 8  # they lie side by side, so that the compiler's vectors run across them


cdef public struct Spectrum:
    # x is [signal][sample], and y [signal][frame][bin]. Its scratch has four arrays of `size` by FRAMES_AT_ONCE.
    const stored* x
    const stored* dy  # optional: with it, y is the delta of x, and a task takes a whole signal
    stored* y
    const double* window
    const double* turns  # the real and the imaginary part of exp(-2 pi i t / size), for each t
    Py_ssize_t channels, length, frames, size, hop, before  # the last is the zeros in front of the signal


cdef struct Complexes:
    double* re
    double* im


cdef public Py_ssize_t Spectrum_tasks(const Spectrum* k, const Pass* now) noexcept nogil:
    return now.batch * k.channels * (1 if k.dy else ceil_div(k.frames, FRAMES_AT_ONCE))


cdef inline void halving_stage(const Spectrum* k, Complexes x, Complexes y, Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t j, i, run = stride * FRAMES_AT_ONCE, half = k.size // 2 * FRAMES_AT_ONCE
    cdef double re[FRAMES_AT_ONCE]
    cdef double im[FRAMES_AT_ONCE]
    cdef double sum_re[FRAMES_AT_ONCE]
    cdef double sum_im[FRAMES_AT_ONCE]
    cdef double turn_re, turn_im
    cdef Py_ssize_t at, to
    for j in range(k.size // (2 * stride)):
        turn_re, turn_im = k.turns[2 * j * stride], k.turns[2 * j * stride + 1]
        for at from j * run <= at < (j + 1) * run by FRAMES_AT_ONCE:
            to = at + j * run
            for i in range(FRAMES_AT_ONCE):
                sum_re[i], re[i] = x.re[at + i] + x.re[at + half + i], x.re[at + i] - x.re[at + half + i]
                sum_im[i], im[i] = x.im[at + i] + x.im[at + half + i], x.im[at + i] - x.im[at + half + i]
            memcpy(y.re + to, sum_re, sizeof(re))
            memcpy(y.im + to, sum_im, sizeof(im))
            for i in range(FRAMES_AT_ONCE):
                y.re[to + run + i] = re[i] * turn_re - im[i] * turn_im
            for i in range(FRAMES_AT_ONCE):
                y.im[to + run + i] = re[i] * turn_im + im[i] * turn_re


cdef void odd_stage(const Spectrum* k, Complexes x, Complexes y, Py_ssize_t stride, Py_ssize_t radix) noexcept nogil:
    cdef Py_ssize_t to, source, i, turn, run = stride * FRAMES_AT_ONCE, count = k.size // stride
    cdef double turn_re, turn_im
    memset(y.re, 0, 2 * k.size * FRAMES_AT_ONCE * sizeof(double))
    for to in range(count):
        for source from to // radix <= source < count by count // radix:
            turn = stride * (to % radix) * source % k.size
            turn_re, turn_im = k.turns[2 * turn], k.turns[2 * turn + 1]
            for i in range(run):
                y.re[to * run + i] += x.re[source * run + i] * turn_re - x.im[source * run + i] * turn_im
            for i in range(run):
                y.im[to * run + i] += x.re[source * run + i] * turn_im + x.im[source * run + i] * turn_re


cdef void transform_frames(const Spectrum* k, Complexes* x, Complexes* spare) noexcept nogil:
    """The two trade places at each stage, so that x is the result."""
    cdef Py_ssize_t stride = 1, radix = 2
    while stride < k.size:
        while k.size // stride % radix:
            radix += 1
        if radix == 2:
            halving_stage(k, x[0], spare[0], stride)
        else:
            odd_stage(k, x[0], spare[0], stride, radix)
        x[0], spare[0], stride = spare[0], x[0], stride * radix


cdef void spectrum_of_frames(const Spectrum* k, Py_ssize_t signal, Py_ssize_t first, double* scratch) noexcept nogil:
    cdef Py_ssize_t cells = k.size * FRAMES_AT_ONCE, bins = k.size // 2 + 1, frame, start, t, at
    cdef Py_ssize_t frames = min(<Py_ssize_t>FRAMES_AT_ONCE, k.frames - first)
    cdef Complexes z = Complexes(scratch, scratch + cells), spare = Complexes(scratch + 2 * cells, scratch + 3 * cells)
    cdef double slope
    memset(scratch, 0, 2 * cells * sizeof(double))
    for frame in range(frames):
        start = (first + frame) * k.hop - k.before
        for t in range(max(-start, 0), min(k.size, k.length - start)):
            z.re[t * FRAMES_AT_ONCE + frame] = mget(k.x + signal * k.length + start + t) * k.window[t]
    transform_frames(k, &z, &spare)
    for frame in range(frames):
        start = (signal * k.frames + first + frame) * bins
        for t in range(k.size if k.dy else bins):
            at = t * FRAMES_AT_ONCE + frame
            if k.dy:
                slope = 2 * mget(k.dy + start + t) if t < bins else 0
                z.re[at], z.im[at] = slope * z.re[at], -slope * z.im[at]
            else:
                mset(k.y + start + t, z.re[at] * z.re[at] + z.im[at] * z.im[at])
    if not k.dy:
        return
    transform_frames(k, &z, &spare)
    for frame in range(frames):
        start = (first + frame) * k.hop - k.before
        for t in range(max(-start, 0), min(k.size, k.length - start)):
            at = signal * k.length + start + t
            mset(k.y + at, mget(k.y + at) + z.re[t * FRAMES_AT_ONCE + frame] * k.window[t])


cdef public void Spectrum_run(const Spectrum* k, const Task* task) noexcept nogil:
    cdef Py_ssize_t i, blocks = ceil_div(k.frames, FRAMES_AT_ONCE)
    if not k.dy:
        spectrum_of_frames(k, task.number // blocks, task.number % blocks * FRAMES_AT_ONCE, <double*>task.scratch)
        return
    for i in range(k.length):
        mset(k.y + task.number * k.length + i, 0)
    for i in range(blocks):
        spectrum_of_frames(k, task.number, i * FRAMES_AT_ONCE, <double*>task.scratch)
