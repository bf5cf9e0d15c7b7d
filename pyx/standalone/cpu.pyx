"""What the processor can run. Built for the baseline, so it is safe to import anywhere."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #include <cpuid.h>
    #define HAS(feature) __builtin_cpu_supports(feature)
    #define IS_AMD __builtin_cpu_is("amd")
    static int has_avx_vnni(void) { /* which not every compiler has a name for */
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
    #if defined(_OPENMP)
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #endif
    """
    bint HAS_AVX2, HAS_AVX512, HAS_AVX_VNNI, HAS_AVX512_VNNI, HAS_AVX512_BF16, IS_AMD, HAS_DOTPROD, HAS_OPENMP
    const char* COMPILER_VERSION "__VERSION__"
    const char* PYTIML_VERSION
    const char* PYTIML_BUILDS

runs = {
    "avx512bf16": HAS_AVX512_BF16,
    "avx512vnni": HAS_AVX512_VNNI,
    "avx512": HAS_AVX512,
    "avxvnni": HAS_AVX_VNNI,
    "avx2": HAS_AVX2,
    "dotprod": HAS_DOTPROD,
    "baseline": True,
}
if not IS_AMD:  # Intel's cores multiply pairs of bfloat16 no faster than two floats
    runs = {"avx512vnni": HAS_AVX512_VNNI} | runs
INSTRUCTION_SETS = tuple([name for name in runs if runs[name] and name in PYTIML_BUILDS.decode().split()])
OPENMP = HAS_OPENMP
COMPILER = COMPILER_VERSION.decode()
VERSION = PYTIML_VERSION.decode()
