/* Vector operations for the kernels. The compiler's flags choose the width and the precision.
 *
 * `vec` is a GNU vector, so + - * / work on it, also with a scalar on one side.
 * A function that takes `lanes` touches only that many elements, or all LANES if it is larger.
 */
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h> /* a small part of the other, which is slow to parse */
#endif

#if defined(PYTIML_FLOAT64)
typedef double real;
typedef int64_t lane_bits;
#define LANES 2
#define EVERY_LANE(f) f(0), f(1)
#else
typedef float real;
typedef int32_t lane_bits;
#if defined(__AVX512F__)
#define LANES 16
#define EVERY_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#define X86(name) _mm512_##name##_ps
#elif defined(__AVX2__)
#define LANES 8
#define EVERY_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#define X86(name) _mm256_##name##_ps
#else
#define LANES 4
#define EVERY_LANE(f) f(0), f(1), f(2), f(3)
#if defined(__SSE2__)
#define X86(name) _mm_##name##_ps
#endif
#endif
#endif

/* The register tile: how many vectors wide it is at most, and how many it may keep as sums. */
#if LANES == 16 || defined(__aarch64__) /* 32 registers */
#define TILE_VECS 4
#define TILE_SUMS 24
#else
#define TILE_VECS 2
#define TILE_SUMS 12
#endif

typedef real vec __attribute__((vector_size(LANES * sizeof(real))));
typedef real unaligned_vec __attribute__((vector_size(LANES * sizeof(real)), aligned(sizeof(real))));
typedef lane_bits mask __attribute__((vector_size(LANES * sizeof(real))));

#define HELPER static inline __attribute__((always_inline))
#define LIKELY(condition) __builtin_expect(condition, 1)

#if defined(__clang__)
#define SHUFFLE(a, b, pick) __builtin_shufflevector(a, b, EVERY_LANE(pick))
#else
#define SHUFFLE(a, b, pick) __builtin_shuffle(a, b, (mask){EVERY_LANE(pick)})
#endif

/* Loads and stores */

HELPER vec vzero(void) { return (vec){0}; }
HELPER vec vsplat(real x) { return x - vzero(); }
HELPER vec vload(const real *p) { return *(const unaligned_vec *)p; }
HELPER void vstore(real *p, vec v) { *(unaligned_vec *)p = v; }

#define LANE_NUMBER(i) i
HELPER mask vfirst(ptrdiff_t lanes) { return (mask){EVERY_LANE(LANE_NUMBER)} < (lane_bits)(lanes < LANES ? lanes : LANES); }

/* A branch, even where masks are cheap: AMD's cores do not prefetch along masked accesses. */
#define WHOLE(lanes) LIKELY(lanes >= LANES)
#if LANES == 16
HELPER __mmask16 first_bits(ptrdiff_t lanes) { return (1u << (lanes < LANES ? lanes : LANES)) - 1; }
#endif

/* AddressSanitizer does not see masked accesses, so it is shown the two ends of each. */
#if defined(__SANITIZE_ADDRESS__) && LANES > 4
static void show_ends(const void *p, ptrdiff_t lanes, size_t size, int writes) {
    volatile char *first = (char *)p, *last = first + (lanes < LANES ? lanes : LANES) * size - 1;
    if (lanes > 0 && writes) *first = 0, *last = 0;
    if (lanes > 0 && !writes) (void)*first, (void)*last;
}
#define SHOW(p, lanes, writes) show_ends(p, lanes, sizeof *p, writes)
#else
#define SHOW(p, lanes, writes)
#endif

HELPER vec vload_part(const real *p, ptrdiff_t lanes) {
    if (WHOLE(lanes)) return vload(p);
    SHOW(p, lanes, 0);
#if LANES == 16
    return _mm512_maskz_loadu_ps(first_bits(lanes), p);
#elif LANES == 8
    return _mm256_maskload_ps(p, (__m256i)vfirst(lanes));
#elif LANES == 4
    return (vec){p[0], lanes > 1 ? p[1] : 0, lanes > 2 ? p[2] : 0, 0};
#else
    return (vec){p[0], 0};
#endif
}

HELPER void vstore_part(real *p, vec v, ptrdiff_t lanes) {
    if (WHOLE(lanes)) { vstore(p, v); return; }
    SHOW(p, lanes, 1);
#if LANES == 16
    _mm512_mask_storeu_ps(p, first_bits(lanes), v);
#elif LANES == 8
    _mm256_maskstore_ps(p, (__m256i)vfirst(lanes), v);
#else
    for (int i = 0; i < LANES - 1; i++)
        if (i < lanes) p[i] = v[i];
#endif
}

/* Whole numbers from 0 to 255, one byte each in memory. */
HELPER vec vload_bytes(const uint8_t *p, ptrdiff_t lanes) {
    SHOW(p, lanes, 0);
#if LANES == 16
    __m128i bytes = WHOLE(lanes) ? _mm_loadu_si128((const __m128i *)p) : _mm_maskz_loadu_epi8(first_bits(lanes), p);
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(bytes));
#else
#if LANES == 8
    if (LIKELY(lanes >= LANES)) return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p)));
#endif
#define BYTE_OR_ZERO(i) (i < lanes ? p[i] : 0)
    return __builtin_convertvector((mask){EVERY_LANE(BYTE_OR_ZERO)}, vec);
#endif
}

HELPER void vstore_bytes(uint8_t *p, vec v, ptrdiff_t lanes) {
    mask whole = __builtin_convertvector(v, mask);
    SHOW(p, lanes, 1);
#if LANES == 16
    _mm_mask_storeu_epi8(p, first_bits(lanes), _mm512_cvtepi32_epi8((__m512i)whole));
#else
#if LANES == 8
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)whole), _mm256_extracti128_si256((__m256i)whole, 1));
    if (WHOLE(lanes)) { _mm_storel_epi64((__m128i *)p, _mm_packus_epi16(halves, halves)); return; }
#endif
    for (int i = 0; i < LANES; i++)
        if (i < lanes) p[i] = (uint8_t)whole[i];
#endif
}

HELPER void prefetch(const void *p) { __builtin_prefetch(p, 0, 2); } /* to L2 */
HELPER void prefetch_near(const void *p) { __builtin_prefetch(p, 0, 3); }

/* p + step, hidden from the compiler, which would work out dozens of addresses early and run out of registers. */
HELPER real *stepped(real *p, ptrdiff_t step) { p += step; __asm__ volatile("" : "+r"(p)); return p; }

/* sum + a * b. With 16 registers, GCC would move an unrolled tile's sums between them, and those moves take slots. */
HELPER vec vmultiply_add(vec sum, vec a, vec b) {
#if LANES == 8
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else
    return sum + a * b;
#endif
}

/* Comparisons are false where either side is NaN. */

HELPER mask vless(vec a, vec b) { return (mask)(a < b); }
HELPER mask vat_most(vec a, vec b) { return (mask)(a <= b); }
HELPER mask vequal(vec a, vec b) { return (mask)(a == b); }
HELPER mask visnan(vec a) { return (mask)(a != a); }
HELPER vec vselect(mask where, vec yes, vec no) { return (vec)((where & (mask)yes) | (~where & (mask)no)); }

HELPER vec vabs(vec v) { return (vec)((mask)v & ~(mask)-vzero()); }

/* A NaN in `v` passes through. */
#if defined(X86)
HELPER vec vmax(vec v, vec bound) { return X86(max)(bound, v); }
HELPER vec vmin(vec v, vec bound) { return X86(min)(bound, v); }
HELPER vec vsqrt(vec v) { return X86(sqrt)(v); }
#else
HELPER vec vmax(vec v, vec bound) { return vselect(vless(v, bound), bound, v); }
HELPER vec vmin(vec v, vec bound) { return vselect(vless(bound, v), bound, v); }
#define LANE_SQRT(i) (real)sqrt(v[i])
HELPER vec vsqrt(vec v) { return (vec){EVERY_LANE(LANE_SQRT)}; }
#endif

/* Across lanes */

#define ZIP_LOW(i) (i / 2 + i % 2 * LANES)
#define ZIP_HIGH(i) (ZIP_LOW(i) + LANES / 2)
HELPER vec vzip_low(vec a, vec b) { return SHUFFLE(a, b, ZIP_LOW); }
HELPER vec vzip_high(vec a, vec b) { return SHUFFLE(a, b, ZIP_HIGH); }

/* Three vectors, lane by lane in turn, as three vectors: a picture's planes become its pixels. */
#define WEAVE_TWO(i) ((WOVEN * LANES + i) / 3 + ((WOVEN * LANES + i) % 3 == 1) * LANES)
#define WEAVE_THIRD(i) ((WOVEN * LANES + i) % 3 == 2 ? LANES + (WOVEN * LANES + i) / 3 : i)
#define WEAVE(part) { enum { WOVEN = part }; woven[part] = SHUFFLE(SHUFFLE(a, b, WEAVE_TWO), c, WEAVE_THIRD); }
HELPER void vweave(vec *woven, vec a, vec b, vec c) { WEAVE(0) WEAVE(1) WEAVE(2) }

HELPER real vsum(vec v) {
    for (int n = LANES; n > 1; n /= 2) v = vzip_low(v, v) + vzip_high(v, v);
    return v[0];
}

/* Transcendentals */

/* Networks use these three on few values, so they go lane by lane. */
#define LANE_POWER(i) (real)pow(v[i], exponent[i])
#define LANE_SINE(i) (real)sin(v[i])
#define LANE_COSINE(i) (real)cos(v[i])
static inline vec vpow(vec v, vec exponent) { return (vec){EVERY_LANE(LANE_POWER)}; }
static inline vec vsin(vec v) { return (vec){EVERY_LANE(LANE_SINE)}; }
static inline vec vcos(vec v) { return (vec){EVERY_LANE(LANE_COSINE)}; }

#if defined(PYTIML_FLOAT64)
HELPER vec verfc(vec v) { return (vec){erfc(v[0]), erfc(v[1])}; }
HELPER vec vexp(vec v) { return (vec){exp(v[0]), exp(v[1])}; }
HELPER vec vlog(vec v) { return (vec){log(v[0]), log(v[1])}; }
#else
#define LN2_HEAD 0.693145751953125f /* few enough bits that its product with an exponent is exact */
#define LN2_TAIL 1.42860682e-6f

/* e^v = 2^n e^r with |r| <= ln(2) / 2, where a short Taylor series is exact to rounding. */
HELPER vec vexp(vec v) {
    const float rounder = 12582912.0f; /* adding 1.5 * 2^23 leaves the nearest integer in the low bits */
    vec x = vmin(vmax(v, vsplat(-88.0f)), vsplat(89.0f)); /* where 2^n becomes 0 and infinity */
    vec shifted = x * 1.44269504f + rounder;
    vec n = shifted - rounder;
    vec r = x - n * LN2_HEAD - n * LN2_TAIL;
    vec series = r * (1.0f / 5040) + 1.0f / 720;
    series = ((((series * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r + 1.0f;
    return (series * r + 1.0f) * (vec)((((mask)shifted + 127) & 255) << 23);
}

/* For positive v = 2^n m, with m within a factor of sqrt(2) of 1: ln m = 2 atanh((m - 1) / (m + 1)). */
HELPER vec vlog(vec v) {
    mask exponent = ((mask)v - (mask)vsplat(0.70710678f)) >> 23;
    vec m = (vec)((mask)v - exponent * (1 << 23));
    vec n = __builtin_convertvector(exponent, vec);
    vec z = (m - 1.0f) / (m + 1.0f), z2 = z * z;
    vec series = (((z2 * (2.0f / 9) + 2.0f / 7) * z2 + 2.0f / 5) * z2 + 2.0f / 3) * z2 + 2.0f;
    return vselect(vless(v, vsplat(INFINITY)), series * z + n * LN2_TAIL + n * LN2_HEAD, v);
}

/* For v >= 0. Its logarithm is nearly a parabola: this polynomial is fitted so that the result is within 2e-8. */
HELPER vec verfc(vec v) {
    vec series = ((v * -3.1441898e-5f + 3.08814309e-4f) * v - 1.03243475e-3f) * v - 5.36888377e-4f;
    series = (((series * v + 1.95839281e-2f) * v - 0.102919602f) * v - 0.636597735f) * v - 1.12838025f;
    return vexp(series * v);
}
#endif

/* One turn of a busy wait. */
HELPER void relax(void) {
#if defined(__SSE2__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Denormals cost a hundred cycles each, so workers treat them as zero while they run. */

#if defined(__SSE2__)
HELPER uint64_t float_mode(void) { return _mm_getcsr(); }
HELPER void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#define FLUSH_DENORMALS 0x8040
#elif defined(__aarch64__)
HELPER uint64_t float_mode(void) { uint64_t mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
HELPER void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#define FLUSH_DENORMALS (1 << 24)
#else
HELPER uint64_t float_mode(void) { return 0; }
HELPER void set_float_mode(uint64_t mode) { (void)mode; }
#define FLUSH_DENORMALS 0
#endif
