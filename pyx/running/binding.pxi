# Binding: Python values become a kernel's struct. Every field is checked here, so that the kernels need check nothing.

@cython.final
cdef class Catalogue:
    """The structs and kernels of one build, by name."""

    cdef dict addresses, dtypes, names

    def __init__(self, capsule):
        self.addresses, self.dtypes, self.names = {}, {}, {}
        self.add(capsule)

    def add(self, capsule):
        """Takes in the entries of another module. Two structs of one name come from the same file."""
        cdef const CType** entry = <const CType**>PyCapsule_GetPointer(capsule, NULL)
        while entry[0]:
            self.addresses.setdefault(entry[0].name, <size_t>entry[0])
            entry += 1

    cdef const CType* find(self, str name, bint is_kernel) except NULL:
        cdef const CType* ctype = <const CType*><size_t>self.addresses.get(name, 0)
        if not ctype or (is_kernel and not ctype.run):
            kind = "kernel" if is_kernel else "struct"
            raise LookupError(f"there is no {kind} {name} among the public ones that kernels.pyx includes")
        return ctype

    cpdef dtype(self, str name):
        """What an array of that C type is to NumPy."""
        if name in self.dtypes:
            return self.dtypes[name]
        cdef const CType* ctype = self.find(name, False)
        if ctype.kind != b"s":
            letter = "i" if ctype.kind in b"be" else chr(ctype.kind)
            return self.dtypes.setdefault(name, np.dtype(f"{letter}{ctype.size}"))
        cdef Field field
        cdef dict layout = {"names": [], "formats": [], "offsets": [], "itemsize": ctype.size}
        for field in ctype.fields[:ctype.field_count]:
            layout["names"].append(field.name)
            element = np.uintp if field.is_pointer else self.dtype(field.type.name)
            layout["formats"].append((element, field.length) if field.length else element)
            layout["offsets"].append(field.offset)
        return self.dtypes.setdefault(name, np.dtype(layout))

    cpdef frozenset arguments(self, str name):
        """The names of a struct's fields, with those of its base."""
        if name in self.names:
            return self.names[name]
        cdef const CType* ctype = self.find(name, False)
        cdef Field field
        cdef set names = set()
        for field in ctype.fields[:ctype.field_count]:
            names.update(self.arguments(field.type.name) if is_base(field) else [field.name])
        return self.names.setdefault(name, frozenset(names))

    def bind(self, str kernel, dict arguments not None, address):
        """The bytes of the kernel's struct. `address(value, is_written)` gives a pointer for anything with a `dtype`.

        A struct within takes a dict of its fields, or an object that has them as attributes.
        """
        cdef const CType* ctype = self.find(kernel, True)
        cdef bytearray struct = bytearray(ctype.size)
        self.fill(struct, ctype, arguments, address)
        return bytes(struct)

    cdef fill(self, char* struct, const CType* ctype, source, address):
        if type(source) is dict and source.keys() != self.arguments(ctype.name):
            missing, unknown = self.arguments(ctype.name) - source.keys(), source.keys() - self.arguments(ctype.name)
            faults = [f"lacks {', '.join(sorted(missing))}"] if missing else []
            faults += [f"has no {', '.join(sorted(unknown))}"] if unknown else []
            raise TypeError(f"the struct {ctype.name} {' and '.join(faults)}")
        self.fill_fields(struct, ctype, ctype.name, source, address)

    cdef fill_fields(self, char* struct, const CType* ctype, const char* owner, source, address):
        cdef Field field
        for field in ctype.fields[:ctype.field_count]:
            if is_base(field):
                self.fill_fields(struct + field.offset, field.type, owner, source, address)
                continue
            try:
                value = source[field.name] if type(source) is dict else getattr(source, field.name)
                if value is not None or not field.is_optional:
                    self.store(struct + field.offset, field, value, address)
            except (AttributeError, TypeError, ValueError, OverflowError) as error:
                raise TypeError(f"{owner}.{field.name}: {error}") from None

    cdef store(self, char* at, Field field, value, address):
        cdef const CType* ctype = field.type
        cdef bint is_flag = type(value) is bool
        cdef Field element = field
        cdef Py_ssize_t place
        if field.length:
            if len(value) > field.length:
                raise ValueError(f"expected {field.length} values at most, got {len(value)}")
            element.length = 0
            for place, each in enumerate(value):
                self.store(at + place * ctype.size, element, each, address)
        elif field.is_pointer and is_narrow(ctype) and getattr(value, "dtype", None) == self.dtype("real"):
            (<size_t*>at)[0] = address(value, field.is_written) >> 1 | 1 << 63  # a wide map, as in simd_maps.h
        elif field.is_pointer:
            if value is None or value.dtype != self.dtype(ctype.name):
                raise TypeError(f"expected a buffer of {self.dtype(ctype.name)}, got {getattr(value, 'dtype', value)}")
            (<size_t*>at)[0] = address(value, field.is_written)
        elif ctype.kind == b"s":
            self.fill(at, ctype, value, address)
        elif ctype.kind == b"e":
            (<int*>at)[0] = member(ctype, value)
        elif is_flag != (ctype.kind == b"b"):
            raise TypeError(f"expected a {ctype.name}, got {value!r}")
        elif is_flag:
            (<bint*>at)[0] = value
        elif ctype.kind == b"f" and ctype.size == sizeof(float):
            (<float*>at)[0] = <double>value
        elif ctype.kind == b"f":
            (<double*>at)[0] = value
        elif ctype.size != sizeof(int64_t):
            raise TypeError(f"an argument that is a whole number has 64 bits, unlike {ctype.name}")
        elif ctype.kind == b"u":
            (<uint64_t*>at)[0] = PyNumber_Index(value)
        else:
            (<int64_t*>at)[0] = PyNumber_Index(value)


cdef inline bint is_base(Field field) noexcept:
    return strcmp(field.name, "base") == 0


cdef inline bint is_narrow(const CType* ctype) noexcept:
    return ctype.size == 2 and strcmp(ctype.name, "stored") == 0


cdef int member(const CType* enumeration, name) except -1:
    cdef Field field
    for field in enumeration.fields[:enumeration.field_count]:
        if <str>field.name == name:
            return field.offset
    raise TypeError(f"{enumeration.name} has no member {name!r}")
