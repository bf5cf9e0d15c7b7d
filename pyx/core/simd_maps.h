/* Loads and stores of maps, which hold `real` or, in a build with PYTIML_BFLOAT16, perhaps the upper half of each.
 *
 * A `stored *` points into a map of either kind, and steps by one value in both. For a *wide* map among narrow ones, it
 * is half of the address, with the top bit set. So a kernel is written once, and each of its maps has its own type.
 */
#pragma once
#include "simd.h"

#if defined(PYTIML_BFLOAT16)
#define NARROW_MAPS 1
typedef uint16_t stored;
HELPER int is_wide(const stored *p) { return __builtin_expect((intptr_t)p < 0, 0); }
HELPER real *floats_at(const stored *p) { return (real *)((uintptr_t)p << 1); }
HELPER stored *as_stored(const real *p) { return (stored *)((uintptr_t)p >> 1 | (uintptr_t)1 << 63); }
#else
#define NARROW_MAPS 0
typedef real stored;
HELPER int is_wide(const stored *p) { return (void)p, 1; }
HELPER real *floats_at(const stored *p) { return (real *)p; }
HELPER stored *as_stored(const real *p) { return (stored *)p; }
#endif

HELPER ptrdiff_t value_size(const stored *p) { return is_wide(p) ? sizeof(real) : 2; }
HELPER char *bytes_at(const stored *p) { return is_wide(p) ? (char *)floats_at(p) : (char *)p; }

/* bfloat16 */

#if !defined(PYTIML_FLOAT64)
typedef uint32_t bits __attribute__((vector_size(LANES * 4)));
typedef uint16_t shorts __attribute__((vector_size(LANES * 2)));

HELPER vec widened(shorts v) {
#if LANES == 16
    return (vec)((bits)_mm512_cvtepu16_epi32((__m256i)v) << 16);
#elif LANES == 8
    return (vec)((bits)_mm256_cvtepu16_epi32((__m128i)v) << 16);
#elif defined(X86)
    return (vec)_mm_unpacklo_epi16((__m128i){0}, _mm_cvtsi64_si128((int64_t)v));
#else
    return (vec)(__builtin_convertvector(v, bits) << 16);
#endif
}

/* To the nearest, or at a tie the even one. A NaN stays one. */
HELPER shorts narrowed(vec v) {
#if defined(__AVX512BF16__)
    return (shorts)_mm512_cvtneps_pbh(v);
#else
    bits rounded = ((bits)v + 0x7FFF + ((bits)v >> 16 & 1));
    rounded = (bits)vselect(visnan(v), vsplat(NAN), (vec)rounded);
#if LANES == 16
    return (shorts)_mm512_cvtepi32_epi16((__m512i)(rounded >> 16));
#elif LANES == 8
    __m256i low = (__m256i)(rounded >> 16);
    return (shorts)_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
#elif defined(X86)
    return (shorts)_mm_cvtsi128_si64(_mm_packs_epi32((__m128i)((mask)rounded >> 16), (__m128i){0}));
#else
    return __builtin_convertvector(rounded >> 16, shorts);
#endif
#endif
}

/* Cut to bfloat16 after `dither`, below 2^16, is added to the bits that go. */
HELPER vec vdithered(vec v, uint32_t dither) { return (vec)(((bits)v + dither) & 0xFFFF0000); }

HELPER shorts load_shorts(const uint16_t *p, ptrdiff_t lanes) {
    shorts v = {0};
    if (WHOLE(lanes)) return memcpy(&v, p, sizeof v), v;
    SHOW(p, lanes, 0);
#if LANES == 16
    return (shorts)_mm256_maskz_loadu_epi16(first_bits(lanes), p);
#else
#define SHORT_OR_ZERO(i) (i < lanes ? p[i] : 0)
    return (shorts){EVERY_LANE(SHORT_OR_ZERO)};
#endif
}

HELPER void store_shorts(uint16_t *p, shorts v, ptrdiff_t lanes) {
    if (WHOLE(lanes)) { memcpy(p, &v, sizeof v); return; }
    SHOW(p, lanes, 1);
#if LANES == 16
    _mm256_mask_storeu_epi16(p, first_bits(lanes), (__m256i)v);
#else
    for (int i = 0; i < LANES - 1; i++)
        if (i < lanes) p[i] = v[i];
#endif
}

/* For a map that is known to be narrow. */
HELPER vec nload(const void *p, ptrdiff_t lanes) { return widened(load_shorts(p, lanes)); }
HELPER void nstore(void *p, vec v, ptrdiff_t lanes) { store_shorts(p, narrowed(v), lanes); }
HELPER void ncopy(void *to, const void *from, ptrdiff_t lanes) { store_shorts(to, load_shorts(from, lanes), lanes); }
#else
#define vdithered(v, dither) (v)
#define nload(p, lanes) vzero()
#define nstore(p, v, lanes)
#define ncopy(to, from, lanes)
#endif

/* Maps of either kind */

HELPER vec mload(const stored *p, ptrdiff_t lanes) { return is_wide(p) ? vload_part(floats_at(p), lanes) : nload(p, lanes); }

HELPER void mstore(stored *p, vec v, ptrdiff_t lanes) {
    if (is_wide(p)) vstore_part(floats_at(p), v, lanes);
    else nstore(p, v, lanes);
}

HELPER real mget(const stored *p) { return is_wide(p) ? *floats_at(p) : nload(p, 1)[0]; }

HELPER void mset(stored *p, real x) {
    if (is_wide(p)) *floats_at(p) = x;
    else nstore(p, vsplat(x), 1);
}

/* Products of pairs. A *pair* is two bfloat16 in the place of one float, and one instruction multiplies both. */

#if defined(__AVX512BF16__)
#define HAS_PAIRS 1

HELPER vec vpair(vec first, vec second) {
#define INTERLEAVED(i) (i | (i + LANES) << 16)
    return (vec)_mm512_permutexvar_epi16((__m512i)(bits){EVERY_LANE(INTERLEAVED)}, (__m512i)_mm512_cvtne2ps_pbh(second, first));
}

HELPER vec vdot(vec sums, const real *pair, vec pairs) {
    int32_t both;
    memcpy(&both, pair, sizeof both);
    return _mm512_dpbf16_ps(sums, (__m512bh)pairs, (__m512bh)_mm512_set1_epi32(both));
}

/* Two vectors, of which the second has `lanes`. */
HELPER void nstore_two(stored *p, vec first, vec second, ptrdiff_t lanes) {
    SHOW(p + LANES, lanes, 1);
    __m512i both = (__m512i)_mm512_cvtne2ps_pbh(second, first);
    if (WHOLE(lanes)) _mm512_storeu_si512(p, both);
    else _mm512_mask_storeu_epi16(p, (__mmask32)first_bits(lanes) << LANES | 0xFFFF, both);
}
#else
#define HAS_PAIRS 0
#define vpair(first, second) ((void)(second), first)
#define vdot(sums, pair, pairs) vzero()
#define nstore_two(p, first, second, lanes) do { nstore(p, first, LANES); nstore((p) + LANES, second, lanes); } while (0)
#endif
