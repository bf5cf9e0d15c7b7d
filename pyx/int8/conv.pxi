# A convolution or its adjoint in int8, as products on the register tile.
#
# Weights are packed as [group][panel of targets][run][word][target within the panel][cell]. A run is a row of the
# kernel, or a single tap, with the sources of each tap side by side and zeros up to a whole word. The taps of a
# depthwise run go from right to left, as its stage has them.

cdef public struct Filters:
    # The base of the kernels that go through packed weights. A phase counts runs here, and not taps.
    const int8_t* weights
    const Phase* phases
    const Run* runs
    Py_ssize_t phase_count, run_words, filter_words
    ConvSchedule schedule


cdef inline Py_ssize_t padded_channel(const ConvSchedule* s, Py_ssize_t group, Py_ssize_t target) noexcept nogil:
    """Among channels whose groups are padded to whole vectors."""
    return group * whole_vectors(s.targets) + target


cdef inline const int8_t* find_panel(const Filters* k, Py_ssize_t group, Py_ssize_t target) noexcept nogil:
    return k.weights + padded_channel(&k.schedule, group, target) * k.filter_words * WORD_CELLS


cdef public struct StartSums:
    # The tile multiplies cells, zero point and all. So each sum starts as minus what the zero point adds to it.
    Filters base
    int32_t* starts  # per phase and padded channel
    Py_ssize_t zero_point


cdef public Py_ssize_t StartSums_tasks(const StartSums* k, const Pass* now) noexcept nogil:
    return k.base.schedule.groups * ceil_div(k.base.schedule.targets, LANES)


cdef public void StartSums_run(const StartSums* k, const Task* task) noexcept nogil:
    cdef const ConvSchedule* s = &k.base.schedule
    cdef Py_ssize_t channel = task.number * LANES, padded = whole_vectors(s.targets)
    cdef Py_ssize_t i, run, word, first = channel % padded // s.panel * s.panel
    cdef Py_ssize_t pitch = min(s.panel, padded - first) * WORD_CELLS
    cdef const int8_t* b = find_panel(&k.base, channel // padded, first) + (channel % padded - first) * WORD_CELLS
    cdef cell zeros[4]
    cdef words total
    cdef Phase phase
    fill_cells(zeros, WORD_CELLS, k.zero_point)
    cdef words cells = wload_word(<const uint8_t*>&zeros[0])
    for i in range(k.base.phase_count):
        phase, total = k.base.phases[i], wsplat(0)
        for run in range(phase.first_tap, phase.first_tap + phase.taps):
            for word in range(k.base.runs[run].word, k.base.runs[run].word + k.base.run_words):
                total = wdot_word(total, cells, wload_weights(b + word * pitch))
        wstore(k.starts + i * s.groups * padded + channel, wsubtract(wsplat(0), total))


cdef public struct Int8Convolve:
    # A task computes a span of targets in one box, through the whole depth.
    Filters base
    Operand x
    const int32_t* starts
    const real* weight_scale
    const real* bias  # optional
    Int8Epilogue epilogue
    bint heavy_weights


cdef public Py_ssize_t Int8Convolve_tasks(const Int8Convolve* k, const Pass* now) noexcept nogil:
    return count_boxes(&k.base.schedule, now.batch) * count_spans(&k.base.schedule)


cdef public void Int8Convolve_run(const Int8Convolve* k, const Task* task) noexcept nogil:
    """Neighbouring tasks share a box, or with `heavy_weights`, a span: whichever is more to fetch."""
    cdef const ConvSchedule* s = &k.base.schedule
    cdef Py_ssize_t batch = task.now.batch, boxes = count_boxes(s, batch), spans = count_spans(s)
    cdef Box box = find_box(s, batch, task.number % boxes if k.heavy_weights else task.number // spans)
    cdef Piece piece = find_span(s, task.number // boxes if k.heavy_weights else task.number % spans, 0)
    cdef Py_ssize_t* sources = <Py_ssize_t*>(<uint8_t*>task.scratch + s.stage_size)
    cdef Py_ssize_t* targets = sources + box_capacity(s) + TILE_ROWS
    cdef const uint8_t* corner = <uint8_t*>task.scratch
    cdef bint has_input = task.follows and piece.target and (boxes == 1 or not k.heavy_weights)
    cdef Py_ssize_t i, target, rows, first, held
    cdef words sums[HELD_SUMS + TILE_SUMS]
    cdef Columns columns
    cdef Phase phase
    cdef Product p
    if not (has_input and s.staged and not s.depthwise):
        corner = box_input(s, &k.x, box, piece, <uint8_t*>task.scratch)

    p.row_offsets, p.run_words = sources, k.base.run_words
    for i in range(k.base.phase_count):
        phase = k.base.phases[i]
        rows = list_phase(s, box, phase, sources, targets)
        pad_rows(sources, rows)
        p.runs, p.run_count = k.base.runs + phase.first_tap, phase.taps
        for target from piece.target <= target < piece.end by s.panel:
            columns = find_columns(k, piece, target)
            p.a = corner + 4 * (target - piece.target) if s.depthwise else corner
            p.b, p.vecs = find_panel(&k.base, piece.group, target), ceil_div(columns.width, LANES)
            p.start = k.starts + padded_channel(s, i * s.groups + piece.group, target)
            fetch_next_panel(&k.base, &p, p.b, rows)
            held = HELD_SUMS // p.vecs
            for first from 0 <= first < rows by held:
                multiply(&p, first, min(held, rows - first), sums, DEPTHWISE if s.depthwise else DENSE)
                finish_sums(&columns, sums, targets + first, min(held, rows - first))
    translate_region(&k.epilogue, box_region(s, box, piece))


cdef inline Columns find_columns(const Int8Convolve* k, Piece piece, Py_ssize_t target) noexcept nogil:
    cdef const ConvSchedule* s = &k.base.schedule
    cdef Py_ssize_t channel = piece.group * s.targets + target
    return Columns(channel, panel_width(s, piece, target), k.x.scale, k.weight_scale, k.bias, &k.epilogue)


cdef inline void fetch_next_panel(const Filters* k, Product* p, const int8_t* panel, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t size = k.filter_words * p.vecs * WEIGHT_VECTOR
    fetch_during(p, panel + size, size, rows)
