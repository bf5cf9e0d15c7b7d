# Arithmetic between two maps, either of which may broadcast.

cdef public enum Operation:
    ADD
    SUBTRACT
    MULTIPLY
    DIVIDE
    MINIMUM
    MAXIMUM
    RAISE
    RECTIFY  # a where it is positive, and a * b elsewhere
    EQUAL  # 1 or 0


cdef inline vec operate(Operation operation, vec a, vec b) noexcept nogil:
    """A NaN on either side passes on."""
    if operation == ADD:
        return a + b
    if operation == SUBTRACT:
        return a - b
    if operation == MULTIPLY:
        return a * b
    if operation == DIVIDE:
        return a / b
    if operation == MINIMUM:
        return vselect(visnan(b), b, vmin(a, b))
    if operation == MAXIMUM:
        return vselect(visnan(b), b, vmax(a, b))
    if operation == RAISE:
        return vpow(a, b)
    if operation == RECTIFY:
        return vselect(vless(vzero(), a), a, a * b)
    return vselect(vequal(a, b), vsplat(1), vzero())


cdef inline vec share_of_delta(Operation operation, bint of_b, vec a, vec b, vec dy) noexcept nogil:
    """For the operations whose gradient is more than a sum or a product."""
    if operation == DIVIDE:
        return -dy * (a / b / b) if of_b else dy / b
    if operation == RECTIFY:
        return vselect(vless(vzero(), a), vzero() if of_b else dy, dy * (a if of_b else b))
    if operation == RAISE and of_b:
        return vselect(vequal(a, vzero()) & vat_most(vzero(), b), vzero(), dy * vpow(a, b) * logarithm(a))
    if operation == RAISE:
        return vselect(vequal(b, vzero()), vzero(), dy * b * vpow(a, b - vsplat(1)))
    cdef mask loses = vless(a, b) if (operation == MAXIMUM) != of_b else vless(b, a)
    return vselect(loses, vzero(), vselect(vequal(a, b), dy * vsplat(0.5), dy))


cdef public struct Combine:
    # y = x ∘ other. The first loop is along a row of y, where an operand steps by 1 or stands still.
    const stored* x
    const stored* other
    const stored* dy  # optional: with it, y is each cell's share of the delta of x, or `of_other`, of the other's
    stored* y
    Rows rows
    Epilogue epilogue
    PartialSums partial_sums  # optional
    Operation operation
    bint of_other
    Py_ssize_t levels
    Loop loops[16]


cdef public Py_ssize_t Combine_tasks(const Combine* k, const Pass* now) noexcept nogil:
    return count_chunks(k.rows, now)


cdef public void Combine_run(const Combine* k, const Task* task) noexcept nogil:
    cdef Chunk rest = find_chunk(k.rows, task)
    cdef Py_ssize_t end, turns = k.loops[1].size
    while rest.first < rest.end:
        end = min(rest.end, (rest.first // turns + 1) * turns)
        combine_rows(k, find_offsets(&k.loops[1], k.levels - 1, rest.first), rest.first, end)
        rest.first = end
    finish_chunk(&k.epilogue, &k.partial_sums, k.y, k.rows, task)


cdef inline vec load_operand(const stored* row, Py_ssize_t step, Py_ssize_t c, Py_ssize_t width) noexcept nogil:
    return mload(row + c, width - c) if step else vsplat(mget(row))


cdef void combine_rows(const Combine* k, Offsets at, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Rows along which both operands move evenly."""
    cdef Epilogue epilogue = k.epilogue  # on the stack, no store can be taken to change it
    cdef Loop across = k.loops[0], down = k.loops[1]
    cdef Operation operation = k.operation
    cdef vec values[STRIP]
    cdef vec others[STRIP]
    cdef Py_ssize_t pixels[STRIP]
    cdef const stored* x_rows[STRIP]
    cdef const stored* other_rows[STRIP]
    cdef Py_ssize_t row, c, i, turn, width = k.rows.width
    for row from first <= row < end by STRIP:
        list_strip(pixels, row, end, width)
        for i in range(STRIP):
            turn = min(row + i, end - 1) - first
            x_rows[i], other_rows[i] = k.x + at.x + turn * down.step, k.other + at.other + turn * down.other_step
        for c from 0 <= c < width by LANES:
            for i in range(STRIP):
                values[i] = load_operand(x_rows[i], across.step, c, width)
                others[i] = load_operand(other_rows[i], across.other_step, c, width)
            if k.dy:
                for i in range(STRIP):
                    values[i] = share_of_delta(
                        operation, k.of_other, values[i], others[i], mload(k.dy + pixels[i] + c, width - c)
                    )
            elif operation == MULTIPLY:
                for i in range(STRIP):
                    values[i] *= others[i]
            else:
                for i in range(STRIP):
                    values[i] = operate(operation, values[i], others[i])
            finish(&epilogue, values, k.y, Block(STRIP, 1, &pixels[0], c, width - c))
