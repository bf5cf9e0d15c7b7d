from libc.stdint cimport int8_t, int16_t, int32_t, uint8_t

from simd cimport vec


cdef extern from "simd_int8.h" nogil:
    ctypedef int cell
    ctypedef long long words  # wider than a literal, so that an expression keeps the type
    ctypedef long long unsigned_words
    ctypedef long long halves
    ctypedef int octets

    ctypedef struct ByteTable:
        pass

    enum:
        CELL_SHIFT  # a cell is its code less this
        WORD_CELLS
        VECTOR_BYTES

    const uint8_t* hidden(const uint8_t* p)
    Py_ssize_t hidden_offset(Py_ssize_t offset)
    void copy_few(uint8_t* target, const uint8_t* source, Py_ssize_t count)
    octets bsplat(uint8_t x)
    octets bload(const uint8_t* p, Py_ssize_t count)
    void bstore(uint8_t* p, octets v, Py_ssize_t count)
    octets bequal(octets a, octets b)
    octets bselect(octets where, octets yes, octets no)
    octets bmax(octets a, octets b)
    void load_table(ByteTable* table, const uint8_t* entries)
    octets blook_up(const ByteTable* table, octets codes)

    words wsplat(int32_t x)
    words wload(const void* p)
    void wstore(void* p, words v)
    words wadd(words a, words b)
    words wsubtract(words a, words b)
    vec wreal(words v)
    words wopaque(words v)
    words wload_codes(const uint8_t* p, Py_ssize_t lanes)
    words wpush(words cells, words codes)
    words wload_cells(const uint8_t* p)

    words wload_factor(const uint8_t* p)
    words wload_weights(const int8_t* p)
    words wdot(words sums, words cells, words weights)
    words wload_word(const uint8_t* p)
    words wdot_word(words sums, words word, words weights)

    words wround(vec v)
    octets pack_codes(const words* steps, Py_ssize_t vecs, int16_t zero_point)
    void store_codes(uint8_t* p, octets codes, Py_ssize_t first, Py_ssize_t vecs, Py_ssize_t lanes)
