"""What the processor can run. Built for the baseline, so it is safe to import anywhere."""

cdef extern from "cpu.h":
    """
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
