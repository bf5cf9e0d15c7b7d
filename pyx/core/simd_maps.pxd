from simd cimport real, vec


cdef extern from "simd_maps.h" nogil:
    ctypedef struct stored:  # so that Cython refuses any access but through these functions
        pass

    enum:
        NARROW_MAPS
        HAS_PAIRS

    bint is_wide(const stored* p)
    real* floats_at(const stored* p)
    stored* as_stored(const real* p)
    Py_ssize_t value_size(const stored* p)
    char* bytes_at(const stored* p)

    vec mload(const stored* p, Py_ssize_t lanes)
    void mstore(stored* p, vec v, Py_ssize_t lanes)
    real mget(const stored* p)
    void mset(stored* p, real x)

    vec vdithered(vec v, unsigned dither)
    vec nload(const stored* p, Py_ssize_t lanes)
    void nstore(stored* p, vec v, Py_ssize_t lanes)
    void nstore_two(stored* p, vec first, vec second, Py_ssize_t lanes)
    void ncopy(stored* target, const stored* source, Py_ssize_t lanes)

    vec vpair(vec first, vec second)
    vec vdot(vec sums, const real* pair, vec pairs)
