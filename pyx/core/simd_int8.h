/* Vector operations for the int8 kernels. They give the same bits on every instruction set.
 *
 * A `word` is 32 bits, and `words` has one in each lane. It is a sum, or WORD_CELLS cells that one instruction
 * multiplies by as many weights: four bytes where there is a dot product, and otherwise two 16-bit numbers.
 * x86's vpmaddubsw would take bytes too, but it saturates.
 */
#pragma once
#include "simd.h"
#if defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
typedef uint8_t cell;
#define CELL_SHIFT 0
#elif defined(__ARM_FEATURE_DOTPROD) /* which wants both factors signed */
typedef int8_t cell;
#define CELL_SHIFT 128
#else
typedef int16_t cell;
#define CELL_SHIFT 0
#endif
enum { WORD_CELLS = 4 / sizeof(cell), VECTOR_BYTES = 4 * LANES };

#define VECTOR(type, count) type __attribute__((vector_size((count) * sizeof(type))))
typedef VECTOR(int32_t, LANES) words;
typedef VECTOR(uint32_t, LANES) unsigned_words; /* whose arithmetic wraps, like that of the next */
typedef VECTOR(uint16_t, 2 * LANES) halves;
typedef VECTOR(uint8_t, VECTOR_BYTES) octets;

#if LANES == 16
typedef __m512i native;
#define X86I(name) _mm512_##name
#elif LANES == 8
typedef __m256i native;
#define X86I(name) _mm256_##name
#elif defined(__SSE2__)
typedef __m128i native;
#define X86I(name) _mm_##name
#endif

/* Bytes */

/* The same values, from where the compiler knows nothing about them. */
HELPER const uint8_t *hidden(const uint8_t *p) { return (const uint8_t *)stepped((real *)p, 0); }
HELPER ptrdiff_t hidden_offset(ptrdiff_t offset) { __asm__ volatile("" : "+r"(offset)); return offset; }

/* Up to VECTOR_BYTES of them, by two moves that overlap. */
#define COPY_ENDS(size) \
    if (size <= VECTOR_BYTES && count >= size) { \
        memcpy(to, from, size), memcpy(to + count - size, from + count - size, size); \
        return; \
    }
HELPER void copy_few(uint8_t *to, const uint8_t *from, ptrdiff_t count) {
    COPY_ENDS(32) COPY_ENDS(16) COPY_ENDS(8) COPY_ENDS(4) COPY_ENDS(2) COPY_ENDS(1)
}

#if LANES == 16
HELPER __mmask64 first_bytes(ptrdiff_t count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }
#endif

HELPER octets bsplat(uint8_t x) { return (octets){0} + x; }

/* These two touch only `count` bytes, or VECTOR_BYTES if it is larger. */
HELPER octets bload(const uint8_t *p, ptrdiff_t count) {
    octets whole, part = {0};
    if (LIKELY(count >= VECTOR_BYTES)) return memcpy(&whole, p, sizeof whole), whole;
#if LANES == 16
    return (octets)_mm512_maskz_loadu_epi8(first_bytes(count), p);
#elif LANES == 8
    if (count % 4 == 0) return (octets)_mm256_maskload_epi32((const int *)p, (native)vfirst(count / 4));
#endif
    copy_few((uint8_t *)&part, p, count);
    return part;
}

HELPER void bstore(uint8_t *p, octets v, ptrdiff_t count) {
    if (LIKELY(count >= VECTOR_BYTES)) { memcpy(p, &v, sizeof v); return; }
#if LANES == 16
    _mm512_mask_storeu_epi8(p, first_bytes(count), (native)v);
#else
    octets part = v;
    copy_few(p, (const uint8_t *)&part, count);
#endif
}

HELPER octets bequal(octets a, octets b) { return (octets)(a == b); }
HELPER octets bselect(octets where, octets yes, octets no) { return (where & yes) | (~where & no); }
HELPER octets bmax(octets a, octets b) {
#if defined(X86I)
    return (octets)X86I(max_epu8)((native)a, (native)b);
#else
    return bselect((octets)(a > b), a, b);
#endif
}

/* A table of 256 bytes, in the form in which this processor looks them up. */
typedef union {
    uint8_t entries[256];
#if LANES == 16
    halves pairs[4];
#elif LANES == 8
    octets pieces[16]; /* of sixteen entries each, XORed with the piece before it in the same half */
#endif
} ByteTable;

HELPER void load_table(ByteTable *table, const uint8_t *entries) {
#if LANES == 8
    const __m128i *pieces = (const __m128i *)entries;
    for (int i = 0; i < 16; i++) {
        __m128i piece = _mm_loadu_si128(pieces + i);
        if (i % 8) piece = _mm_xor_si128(piece, _mm_loadu_si128(pieces + i - 1));
        table->pieces[i] = (octets)_mm256_broadcastsi128_si256(piece);
    }
#else
    memcpy(table->entries, entries, 256);
#endif
}

#if LANES == 16
/* Only the low six bits of `pair` count, and the lanes in `upper` take the table's second half. */
HELPER halves look_up_pairs(const ByteTable *table, halves pair, __mmask32 upper) {
    const halves *pairs = table->pairs;
    native low = _mm512_permutex2var_epi16((native)pairs[0], (native)pair, (native)pairs[1]);
    native high = _mm512_permutex2var_epi16((native)pairs[2], (native)pair, (native)pairs[3]);
    return (halves)_mm512_mask_blend_epi16(upper, low, high);
}
#endif

HELPER octets blook_up(const ByteTable *table, octets codes) {
#if LANES == 16 /* which permutes 16 bits at a time, so the even and the odd bytes each find a pair of entries */
    halves both = (halves)codes;
    halves even = look_up_pairs(table, both >> 1, _mm512_movepi16_mask((native)(both << 8)));
    halves odd = look_up_pairs(table, both >> 9, _mm512_movepi16_mask((native)both));
    return (octets)((even >> (both << 3 & 8) & 255) | (odd << (~both >> 5 & 8) & 0xFF00));
#elif LANES == 8 /* a shuffle gives zero for a negative index, so the pieces up to a code's own add up to its entry */
    octets index = codes & 127, low = {0}, high = {0};
    for (int i = 0; i < 8; i++, index -= 16) {
        low ^= (octets)_mm256_shuffle_epi8((native)table->pieces[i], (native)index);
        high ^= (octets)_mm256_shuffle_epi8((native)table->pieces[8 + i], (native)index);
    }
    return (octets)_mm256_blendv_epi8((native)low, (native)high, (native)codes);
#elif defined(__aarch64__)
    uint8x16_t found = vqtbl4q_u8(vld1q_u8_x4(table->entries), (uint8x16_t)codes);
    for (int first = 64; first < 256; first += 64)
        found = vqtbx4q_u8(found, vld1q_u8_x4(table->entries + first), (uint8x16_t)(codes - (uint8_t)first));
    return (octets)found;
#else
    for (int i = 0; i < VECTOR_BYTES; i++) codes[i] = table->entries[codes[i]];
    return codes;
#endif
}

/* Words */

HELPER words wsplat(int32_t x) { return (words){0} + x; }
HELPER words wload(const void *p) { words v; memcpy(&v, p, sizeof v); return v; }
HELPER void wstore(void *p, words v) { memcpy(p, &v, sizeof v); }
HELPER words wadd(words a, words b) { return (words)((unsigned_words)a + (unsigned_words)b); } /* it may wrap */
HELPER words wsubtract(words a, words b) { return (words)((unsigned_words)a - (unsigned_words)b); }
HELPER vec wreal(words v) { return __builtin_convertvector(v, vec); }

/* The same, in a register, from where the compiler knows nothing about it. */
HELPER words wopaque(words v) {
#if defined(X86I) && !defined(SIMDE_VERSION) /* which tools/checks/stand_in/ has in the place of the instructions */
    __asm__ volatile("" : "+v"(v));
#elif defined(__aarch64__)
    __asm__ volatile("" : "+w"(v));
#endif
    return v;
}

/* A byte for each lane. */
HELPER words wload_codes(const uint8_t *p, ptrdiff_t lanes) {
#if LANES == 16
    return (words)_mm512_cvtepu8_epi32(WHOLE(lanes) ? _mm_loadu_si128((const __m128i *)p) : _mm_maskz_loadu_epi8(first_bits(lanes), p));
#else
    uint64_t codes = 0;
    if (WHOLE(lanes)) memcpy(&codes, p, LANES);
    else while (lanes > 0) codes = codes << 8 | p[--lanes];
#if LANES == 8
    return (words)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(codes));
#elif defined(X86I)
    return (words)_mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128(codes), (native){0}), (native){0});
#elif defined(__aarch64__)
    return (words)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(codes))));
#else
    return (words){codes & 255, codes >> 8 & 255, codes >> 16 & 255, codes >> 24};
#endif
#endif
}

/* Each word loses its last cell, and gets the lane's code as its first. */
HELPER words wpush(words cells, words codes) { return (words)((unsigned_words)cells << 8 * sizeof(cell)) | (codes ^ CELL_SHIFT); }

/* The cells for a vector's worth of codes: VECTOR_BYTES / sizeof(cell) of them. */
HELPER words wload_cells(const uint8_t *p) {
    if (WORD_CELLS == 4) return (words)(bload(p, VECTOR_BYTES) ^ CELL_SHIFT);
#if LANES == 16
    return (words)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)p));
#elif LANES == 8
    return (words)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)p));
#elif defined(__aarch64__)
    return (words)vmovl_u8(vld1_u8(p));
#else
    VECTOR(uint8_t, 2 * LANES) codes;
    memcpy(&codes, p, sizeof codes);
    return (words)__builtin_convertvector(codes, VECTOR(int16_t, 2 * LANES));
#endif
}

/* Products. `wdot` takes its factors from the two functions before it. */

#if defined(__aarch64__) && !defined(__ARM_FEATURE_DOTPROD)
#define SPLIT_FACTORS 1 /* the lanes' first cells come before their second ones, as smlal takes them */
HELPER words as_factor(words v) { return (words)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t){0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15}); }
#else
HELPER words as_factor(words v) { return v; }
#endif

HELPER words wload_factor(const uint8_t *p) { return as_factor(wload(p)); }

/* WORD_CELLS weights for each lane. */
HELPER words wload_weights(const int8_t *p) {
    if (WORD_CELLS == 4) return wload(p);
#if LANES == 16
    return (words)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)p));
#elif LANES == 8
    return (words)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)p));
#elif defined(X86I)
    native weights = _mm_loadl_epi64((const native *)p);
    return (words)_mm_srai_epi16(_mm_unpacklo_epi8(weights, weights), 8);
#elif defined(__aarch64__)
    return (words)vmovl_s8(vtbl1_s8(vld1_s8(p), (int8x8_t){0, 2, 4, 6, 1, 3, 5, 7}));
#else
    VECTOR(int8_t, 2 * LANES) weights;
    memcpy(&weights, p, sizeof weights);
    return (words)__builtin_convertvector(weights, VECTOR(int16_t, 2 * LANES));
#endif
}

/* Adds each lane's products to its sum, which may wrap but never saturates. */
HELPER words wdot(words sums, words cells, words weights) {
#if defined(__AVX512VNNI__)
    sums = (words)_mm512_dpbusd_epi32((native)sums, (native)cells, (native)weights);
#elif defined(__AVXVNNI__)
    sums = (words)_mm256_dpbusd_avx_epi32((native)sums, (native)cells, (native)weights);
#elif defined(X86I)
    sums = wadd(sums, (words)X86I(madd_epi16)((native)cells, (native)weights));
#elif defined(__ARM_FEATURE_DOTPROD)
    sums = (words)vdotq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)cells);
#elif defined(SPLIT_FACTORS)
    int32x4_t half = vmlal_s16((int32x4_t)sums, vget_low_s16((int16x8_t)cells), vget_low_s16((int16x8_t)weights));
    sums = (words)vmlal_high_s16(half, (int16x8_t)cells, (int16x8_t)weights);
#else
    sums = wadd(sums, (cells & 0xFFFF) * ((words)((unsigned_words)weights << 16) >> 16) + (cells >> 16) * (weights >> 16));
#endif
    return wopaque(sums); /* or the compiler would put off the additions, and run out of registers */
}

/* The same for one word of cells in all lanes, which Arm's instructions can take from the first. */
HELPER words wload_word(const uint8_t *p) {
    int32_t word;
    memcpy(&word, p, sizeof word);
#if LANES == 8 /* as a float, since that takes no arithmetic unit on AMD's cores */
    return (words)_mm256_broadcast_ss((const float *)p);
#elif defined(__aarch64__)
    words first;
    __asm__("ldr %s0, %1" : "=w"(first) : "m"(*(const uint8_t(*)[4])p)); /* GCC would clear the others first */
    return first;
#else
    return wsplat(word);
#endif
}

HELPER words wdot_word(words sums, words word, words weights) {
#if defined(__ARM_FEATURE_DOTPROD)
    return wopaque((words)vdotq_laneq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)word, 0));
#elif defined(SPLIT_FACTORS)
    int32x4_t half = vmlal_laneq_s16((int32x4_t)sums, vget_low_s16((int16x8_t)weights), (int16x8_t)word, 0);
    return wopaque((words)vmlal_high_laneq_s16(half, (int16x8_t)weights, (int16x8_t)word, 1));
#else
    return wdot(sums, word, weights);
#endif
}

/* Rounding */

/* The nearest whole numbers, or at a tie the even ones. What is beyond 16 bits stays so, and a NaN is large. */
HELPER words wround(vec v) {
#if defined(X86I)
    return (words)X86I(cvtps_epi32)(X86(min)(v, vsplat(32767)));
#elif defined(__aarch64__)
    return (words)vcvtnq_s32_f32(vminnmq_f32((float32x4_t)v, vdupq_n_f32(32767)));
#else
    const float rounder = 12582912.0f; /* 1.5 * 2^23 */
    v = vmax(vselect(vless(v, vsplat(32767)), v, vsplat(32767)), vsplat(-32768));
    return __builtin_convertvector(v + rounder - rounder, words);
#endif
}

/* The lanes of up to four vectors, one after the other, plus the zero point and limited to bytes. */
HELPER octets pack_codes(const words *steps, ptrdiff_t vecs, int16_t zero_point) {
    words a = steps[0], b = steps[vecs > 1], c = steps[vecs > 2 ? 2 : 0], d = steps[vecs - 1];
#if defined(X86I)
    native low = X86I(adds_epi16)(X86I(packs_epi32)((native)a, (native)b), X86I(set1_epi16)(zero_point));
    native high = X86I(adds_epi16)(X86I(packs_epi32)((native)c, (native)d), X86I(set1_epi16)(zero_point));
    words codes = (words)X86I(packus_epi16)(low, vecs > 2 ? high : low);
#define UNDO_PACKING(i) (i % (LANES / 4) * 4 + i / (LANES / 4)) /* which works within 128 bits */
    return (octets)SHUFFLE(codes, codes, UNDO_PACKING);
#elif defined(__aarch64__)
    int16x8_t low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b), vdupq_n_s16(zero_point));
    int16x8_t high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32((int32x4_t)c), (int32x4_t)d), vdupq_n_s16(zero_point));
    return (octets)vqmovun_high_s16(vqmovun_s16(low), high);
#else
    octets codes;
    for (int i = 0; i < VECTOR_BYTES; i++) {
        int32_t code = (i < LANES ? a : i < 2 * LANES ? b : i < 3 * LANES ? c : d)[i % LANES] + zero_point;
        codes[i] = code < 0 ? 0 : code > 255 ? 255 : code;
    }
    return codes;
#endif
}

/* The codes of so many of those vectors from `first` on, the last of which has `lanes`. */
HELPER void store_codes(uint8_t *p, octets codes, ptrdiff_t first, ptrdiff_t vecs, ptrdiff_t lanes) {
    octets whole = codes, part = codes;
    if (LIKELY(lanes >= LANES)) { memcpy(p, (uint8_t *)&whole + first * LANES, vecs * LANES); return; }
#if LANES == 16
    _mm512_mask_storeu_epi8(p - first * LANES, first_bytes((vecs - 1) * LANES + lanes) << first * LANES, (native)part);
#else
    copy_few(p, (uint8_t *)&part + first * LANES, (vecs - 1) * LANES + lanes);
#endif
}
