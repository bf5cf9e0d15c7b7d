# `make` builds libmodel.a, and `make example` a program that uses it. CC, AR and CFLAGS are yours to set.

ifeq ($$(origin CC),default)
CC = $$(if $$(filter $machine,$$(shell uname -m)),cc,$machine-linux-gnu-gcc)
endif

# The kernels rely on being inlined and unrolled completely. These are the flags of pytiml's own build.
# Whatever CFLAGS say, NaN must stay visible, and weights.bin must be read here and not when a program is linked.
FLAGS = -O3 -fPIC $$(CFLAGS) -std=gnu11 -fno-fast-math -fno-math-errno -fno-lto
ifeq ($$(findstring clang,$$(shell $$(CC) --version)),)
UNROLLED = $gcc_flags
OWN_REGISTERS = -fno-inline-functions-called-once -fno-ipa-cp-clone
endif

libmodel.a: $objects
	rm -f $$@
	$$(AR) rcs $$@ $$^

example: main.c model.h libmodel.a
	$$(CC) -O2 $$(CFLAGS) $$(LDFLAGS) main.c libmodel.a -lm -pthread -o $$@

RUNTIME = $$(wildcard runtime/*.h runtime/*.inc)

# It checks the processor, so it runs on any.
plan.o: plan.c model.h weights.bin $$(RUNTIME)
	$$(CC) $$(FLAGS) -ffp-contract=off -c $$< -o $$@

runtime/kernels.o: runtime/kernels.c $$(RUNTIME)
	$$(CC) $$(FLAGS) $$(UNROLLED) -ffp-contract=fast $kernels_flags -c $$< -o $$@

runtime/int8.o: runtime/int8.c $$(RUNTIME)
	$$(CC) $$(FLAGS) $$(UNROLLED) -ffp-contract=off -fno-inline-functions $$(OWN_REGISTERS) $int8_flags -c $$< -o $$@

clean:
	rm -f *.o runtime/*.o libmodel.a example

.PHONY: clean
