/* Plain C in the place of x86's wide instructions, so that any processor can run the int8 kernels that use them.
 *
 * Most come from SIMDe, which must not see the macros that claim the instructions. The rest are written out here.
 */
#pragma once
#pragma push_macro("__AVX2__")
#pragma push_macro("__AVX512F__")
#pragma push_macro("__AVX512VNNI__")
#undef __AVX2__
#undef __AVX512F__
#undef __AVX512VNNI__
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#pragma pop_macro("__AVX2__")
#pragma pop_macro("__AVX512F__")
#pragma pop_macro("__AVX512VNNI__")

#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#undef _mm512_madd_epi16 /* whose alias is wrong in Debian 12 */
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define __mmask16 uint16_t
#define __mmask32 uint32_t
#define __mmask64 uint64_t

#define ARRAY(type, count) type __attribute__((vector_size((count) * sizeof(type))))
#define CONVERSION(name, result, argument, to, from, count, convert) \
    static inline result name(argument v) { \
        ARRAY(to, count) converted; \
        for (int i = 0; i < count; i++) converted[i] = convert(((ARRAY(from, count))v)[i]); \
        return (result)converted; \
    }
#define NEAREST(x) (fabsf(x) < 0x1p31f ? (int32_t)rintf(x) : INT32_MIN)
CONVERSION(_mm512_cvtepi32_epi8, __m128i, __m512i, int8_t, int32_t, 16, )
CONVERSION(_mm512_cvtepi32_ps, __m512, __m512i, float, int32_t, 16, )
CONVERSION(_mm512_cvtepu8_epi16, __m512i, __m256i, int16_t, uint8_t, 32, )
CONVERSION(_mm512_cvtepu8_epi32, __m512i, __m128i, int32_t, uint8_t, 16, )
CONVERSION(_mm512_cvtps_epi32, __m512i, __m512, int32_t, float, 16, NEAREST)

#define MASKED(load, store, vector, type, count) \
    static inline vector load(uint64_t where, const void *p) { \
        ARRAY(type, count) v = {0}; \
        for (int i = 0; i < count; i++) \
            if (where >> i & 1) v[i] = ((const type *)p)[i]; \
        return (vector)v; \
    } \
    static inline void store(void *p, uint64_t where, vector v) { \
        for (int i = 0; i < count; i++) \
            if (where >> i & 1) ((type *)p)[i] = ((ARRAY(type, count))v)[i]; \
    }
MASKED(_mm_maskz_loadu_epi8, _mm_mask_storeu_epi8, __m128i, uint8_t, 16)
MASKED(_mm512_maskz_loadu_epi8, _mm512_mask_storeu_epi8, __m512i, uint8_t, 64)
MASKED(_mm512_maskz_loadu_ps, _mm512_mask_storeu_ps, __m512, float, 16)
