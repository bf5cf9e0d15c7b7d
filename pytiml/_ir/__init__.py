"""The intermediate representation: buffers, the operations that read and write them, and programs of operations.

Layers write it through a builder, the compiler rewrites it, and the planner gives its buffers their places.
A buffer here is only a size and a type, so no memory is taken yet.
"""
