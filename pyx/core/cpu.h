/* What the processor can run. */
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#define HAS(feature) __builtin_cpu_supports(feature)
#define IS_AMD __builtin_cpu_is("amd")
static inline int has_avx_vnni(void) { /* which not every compiler has a name for */
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
}
#else
#define HAS(feature) 0
#define IS_AMD 0
#define has_avx_vnni() 0
#endif
#define HAS_AVX2 (HAS("avx2") && HAS("fma"))
#define HAS_AVX512 (HAS_AVX2 && HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") && HAS("avx512dq"))
#define HAS_AVX512_VNNI (HAS_AVX512 && HAS("avx512vnni"))
#define HAS_AVX512_BF16 (HAS_AVX512_VNNI && HAS("avx512bf16"))
#define HAS_AVX_VNNI (HAS_AVX2 && has_avx_vnni())
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define HAS_DOTPROD (getauxval(AT_HWCAP) >> 20 & 1) /* HWCAP_ASIMDDP */
#elif defined(__ARM_FEATURE_DOTPROD)
#define HAS_DOTPROD 1
#else
#define HAS_DOTPROD 0
#endif
