# Other forms of a convolution's packed weights, which are derived from them.

cdef public struct AdjointWeights:
    # Repacks a convolution's weights for its adjoint's `schedule`: channels swap roles, and taps go by phase.
    const real* weights
    real* adjoint
    const Phase* phases
    const Py_ssize_t* tap_order
    ConvSchedule schedule
    Py_ssize_t phase_count, old_panel


cdef public Py_ssize_t AdjointWeights_tasks(const AdjointWeights* k, const Pass* now) noexcept nogil:
    cdef const ConvSchedule* s = &k.schedule
    return s.groups * ceil_div(s.targets, s.panel) * ceil_div(s.sources, k.old_panel)


cdef public void AdjointWeights_run(const AdjointWeights* k, const Task* task) noexcept nogil:
    cdef const ConvSchedule* s = &k.schedule
    cdef Py_ssize_t across = ceil_div(s.sources, k.old_panel), down = ceil_div(s.targets, s.panel)
    cdef Py_ssize_t source = task.number % across * k.old_panel, sources = min(k.old_panel, s.sources - source)
    cdef Py_ssize_t target = task.number // across % down * s.panel, targets = min(s.panel, s.targets - target)
    cdef Py_ssize_t group = task.number // (across * down)
    cdef Py_ssize_t old_width = whole_vectors(sources), new_width = whole_vectors(targets)
    cdef Py_ssize_t i, slot, tap
    cdef ConvSchedule forward = s[0]
    cdef Phase phase
    cdef Matrix taps
    cdef const real* old
    cdef real* new
    cdef real square[PANEL * PANEL]

    forward.sources, forward.targets, forward.panel = s.targets, s.sources, k.old_panel
    forward.pairing = UNPAIRED
    old = k.weights + weight_offset(&forward, all_taps(s.taps), group, source, target)
    for i in range(k.phase_count):
        phase = k.phases[i]
        for slot in range(phase.taps):
            tap = k.tap_order[phase.first_tap + slot]
            new = k.adjoint + weight_offset(s, phase, group, target, source) + slot * new_width
            if s.depthwise:
                memcpy(new, k.weights + target * s.taps + tap * new_width, new_width * sizeof(real))
                continue
            taps = floats(old + tap * old_width, s.taps * old_width)
            if s.pairing == CHANNELS:
                if targets < new_width:
                    clear(square, sources * new_width)
                transpose(taps, floats(square, new_width), targets, sources)
                pair_rows(square, sources, new_width, new_width, new, phase.taps * new_width)
            else:
                transpose(taps, floats(new, phase.taps * new_width), targets, sources)


cdef public struct PairWeights:
    # Rounds them to pairs of channels. A task takes a block of one panel.
    const real* weights
    real* pairs
    ConvSchedule schedule


cdef public Py_ssize_t PairWeights_tasks(const PairWeights* k, const Pass* now) noexcept nogil:
    return count_pieces(&k.schedule)


cdef public void PairWeights_run(const PairWeights* k, const Task* task) noexcept nogil:
    cdef const ConvSchedule* s = &k.schedule
    cdef Piece piece = find_piece(s, task.number)
    cdef Py_ssize_t target, length
    cdef ConvSchedule unpaired = s[0]
    unpaired.pairing = UNPAIRED
    for target from piece.target <= target < piece.end by s.panel:
        length = s.taps * whole_vectors(panel_width(s, piece, target))
        pair_rows(
            k.weights + weight_offset(&unpaired, all_taps(s.taps), piece.group, target, piece.source),
            piece.sources,
            length,
            length,
            k.pairs + weight_offset(s, all_taps(s.taps), piece.group, target, piece.source),
            length,
        )
