"""What the processor can run. Built for the baseline, so it is safe to import anywhere."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #define HAS_AVX512 (HAS_AVX2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") \\
                        && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
    #else
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #endif
    #if defined(_OPENMP)
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #endif
    """
    bint HAS_AVX2, HAS_AVX512, HAS_OPENMP
    const char* COMPILER_VERSION "__VERSION__"
    const char* PYTIML_VERSION
    const char* PYTIML_BUILDS

runs = {"avx512": HAS_AVX512, "avx2": HAS_AVX2, "baseline": True}
INSTRUCTION_SETS = tuple([name for name in runs if runs[name] and name in PYTIML_BUILDS.decode().split()])
OPENMP = HAS_OPENMP
COMPILER = COMPILER_VERSION.decode()
VERSION = PYTIML_VERSION.decode()
