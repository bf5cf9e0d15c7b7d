"""What this processor and this operating system offer: instruction sets, threads, memory and signals.

It picks the build of the kernels that the processor runs. It is also the only place that allocates a network's memory.
"""
