# Arithmetic on maps, element by element.

cdef inline void list_strip(Py_ssize_t* pixels, Py_ssize_t row, Py_ssize_t end, Py_ssize_t width) noexcept nogil:
    """The offsets of STRIP rows. Past the end, the last row repeats."""
    cdef Py_ssize_t i
    for i in range(STRIP):
        pixels[i] = min(row + i, end - 1) * width


cdef class Pointwise(MapKernel):
    """An epilogue on its own: biases, normalisation, sums, ReLU and its gradient, or a plain copy."""

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        cdef Epilogue epilogue = self.epilogue
        cdef const real* x = &self.x[0]
        cdef vec values[STRIP]
        cdef Py_ssize_t pixels[STRIP]
        cdef Py_ssize_t row, c, i, width = self.width
        for row from first <= row < end by STRIP:
            list_strip(pixels, row, end, width)
            for c from 0 <= c < width by LANES:
                for i in range(STRIP):
                    values[i] = vload_part(x + pixels[i] + c, width - c)
                finish(&epilogue, values, Block(STRIP, 1, &pixels[0], c, width - c))


cdef class Multiply(MapKernel):
    """y = x * factor, where `factor` is shaped like x or has one pixel per image."""

    cdef public real[::1] factor
    cdef public bint per_image

    cdef void run_rows(self, Py_ssize_t first, Py_ssize_t end, void* scratch) noexcept nogil:
        cdef Py_ssize_t row, c, width = self.width
        cdef const real* x
        cdef const real* factor
        cdef vec product
        for row in range(first, end):
            x = &self.x[row * width]
            factor = &self.factor[(row // self.rows if self.per_image else row) * width]
            for c from 0 <= c < width by LANES:
                product = vload_part(x + c, width - c) * vload_part(factor + c, width - c)
                finish_one(&self.epilogue, product, row * width, c, width)
