"""A read-write lock. It is compiled so that a KeyboardInterrupt cannot land between its steps."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident


cdef extern from "<pthread.h>" nogil:
    """
    /* glibc lets readers in for ever by default, so busy servers would keep an update waiting. */
    #if defined(__GLIBC__)
    #define PREFER_WRITERS(options) pthread_rwlockattr_setkind_np(options, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP)
    #else
    #define PREFER_WRITERS(options)
    #endif
    """
    ctypedef struct pthread_rwlock_t:
        pass
    ctypedef struct pthread_rwlockattr_t:
        pass
    void PREFER_WRITERS(pthread_rwlockattr_t* options)
    int pthread_rwlockattr_init(pthread_rwlockattr_t* options)
    int pthread_rwlock_init(pthread_rwlock_t* lock, pthread_rwlockattr_t* options)
    int pthread_rwlock_destroy(pthread_rwlock_t* lock)
    int pthread_rwlock_rdlock(pthread_rwlock_t* lock)
    int pthread_rwlock_wrlock(pthread_rwlock_t* lock)
    int pthread_rwlock_unlock(pthread_rwlock_t* lock)


@cython.final
cdef class ReadWriteLock:
    """Use `with lock.reading():` or `with lock.writing():`. Neither may be nested."""

    cdef pthread_rwlock_t lock
    cdef set holders  # the threads that have it
    cdef object __weakref__

    def __cinit__(self):
        self.reset()

    def __dealloc__(self):
        pthread_rwlock_destroy(&self.lock)

    def reset(self):
        """Makes the lock free, whoever held it: for the child of a fork."""
        cdef pthread_rwlockattr_t options
        self.holders = set()
        pthread_rwlockattr_init(&options)
        PREFER_WRITERS(&options)
        pthread_rwlock_init(&self.lock, &options)

    def reading(self):
        return Hold.__new__(Hold, self, False)

    def writing(self):
        return Hold.__new__(Hold, self, True)


@cython.final
cdef class Hold:
    cdef ReadWriteLock owner
    cdef bint writes

    def __cinit__(self, ReadWriteLock owner not None, bint writes):
        self.owner = owner
        self.writes = writes

    def __enter__(self):
        cdef object thread = PyThread_get_thread_ident()
        if thread in self.owner.holders:  # a signal handler, say; it would wait for itself
            raise RuntimeError("a network was called while this thread was already inside one of its calls")
        with nogil:
            if self.writes:
                pthread_rwlock_wrlock(&self.owner.lock)
            else:
                pthread_rwlock_rdlock(&self.owner.lock)
        self.owner.holders.add(thread)

    def __exit__(self, kind, error, traceback):
        self.owner.holders.discard(PyThread_get_thread_ident())
        pthread_rwlock_unlock(&self.owner.lock)
