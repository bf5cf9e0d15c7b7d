from libc.stdint cimport uint8_t, uint64_t


cdef extern from "simd.h" nogil:
    # Cython only needs to know which operators these types take; C knows what they really are.
    # Calling them double keeps it from rounding a Python float on the way in.
    ctypedef double real
    ctypedef double vec
    ctypedef int mask

    enum:
        LANES
        TILE_VECS
        TILE_SUMS
        FLUSH_DENORMALS

    vec vzero()
    vec vsplat(real x)
    vec vload(const real* p)
    void vstore(real* p, vec v)
    vec vload_part(const real* p, Py_ssize_t lanes)
    void vstore_part(real* p, vec v, Py_ssize_t lanes)
    vec vload_bytes(const uint8_t* p, Py_ssize_t lanes)
    void vstore_bytes(uint8_t* p, vec v, Py_ssize_t lanes)
    void prefetch(const void* p)
    void prefetch_near(const void* p)
    real* stepped(real* p, Py_ssize_t step)
    vec vmultiply_add(vec sum, vec a, vec b)

    mask vfirst(Py_ssize_t lanes)
    mask vless(vec a, vec b)
    mask vat_most(vec a, vec b)
    mask vequal(vec a, vec b)
    mask visnan(vec a)
    vec vselect(mask where, vec yes, vec no)
    vec vabs(vec v)
    vec vmax(vec v, vec bound)
    vec vmin(vec v, vec bound)

    vec vzip_low(vec a, vec b)
    vec vzip_high(vec a, vec b)
    void vweave(vec* woven, vec a, vec b, vec c)
    real vsum(vec v)

    vec vsqrt(vec v)
    vec vexp(vec v)
    vec vlog(vec v)
    vec verfc(vec v)
    vec vsin(vec v)
    vec vcos(vec v)
    vec vpow(vec v, vec exponent)

    void relax()
    uint64_t float_mode()
    void set_float_mode(uint64_t mode)
