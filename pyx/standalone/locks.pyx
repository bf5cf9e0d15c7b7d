"""A read-write lock that forks respect. It is compiled so that a KeyboardInterrupt cannot land between its steps.

The GIL guards all that is kept here about who holds what.
"""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from posix.unistd cimport usleep

import os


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


cdef set holds = set()  # all that have a lock or wait for one
cdef set forking = set()  # the threads that are about to fork


@cython.final
cdef class ReadWriteLock:
    """Use it in a `with`, through one of its three methods. A thread may hold it only once."""

    cdef pthread_rwlock_t lock
    cdef set holders  # the threads that have it

    def __cinit__(self):
        self.reset()

    def __dealloc__(self):
        pthread_rwlock_destroy(&self.lock)

    cdef reset(self):
        cdef pthread_rwlockattr_t options
        self.holders = set()
        pthread_rwlockattr_init(&options)
        PREFER_WRITERS(&options)
        pthread_rwlock_init(&self.lock, &options)

    def reading(self):
        return Hold.__new__(Hold, self, False, False)

    def writing(self):
        return Hold.__new__(Hold, self, True, False)

    def changing(self):
        """Like `writing`, for work of which the child of a fork must not get half. A fork waits for its end."""
        return Hold.__new__(Hold, self, True, True)


@cython.final
cdef class Hold:
    cdef ReadWriteLock owner
    cdef object thread
    cdef bint writes, changes, waits

    def __cinit__(self, ReadWriteLock owner not None, bint writes, bint changes):
        self.owner, self.writes, self.changes = owner, writes, changes

    def __enter__(self):
        self.thread = PyThread_get_thread_ident()
        if self.thread in self.owner.holders:  # a signal handler, say; it would wait for itself
            raise RuntimeError("a network was called while this thread was already inside one of its calls")
        self.waits = True
        holds.add(self)
        self.acquire()
        while forking and self.gives_way():
            pthread_rwlock_unlock(&self.owner.lock)  # a change that the fork waits for may need it
            nap()
            self.acquire()
        self.waits = False
        self.owner.holders.add(self.thread)

    def __exit__(self, kind, error, traceback):
        if self in holds:  # unless a fork has freed it
            holds.remove(self)
            self.owner.holders.discard(self.thread)
            pthread_rwlock_unlock(&self.owner.lock)

    cdef void acquire(self) noexcept:
        with nogil:
            if self.writes:
                pthread_rwlock_wrlock(&self.owner.lock)
            else:
                pthread_rwlock_rdlock(&self.owner.lock)

    cdef bint gives_way(self):
        """Whether its thread stays where it is until the forks are done."""
        if self.thread in forking:
            return False
        return forks_from_a_call() if self.thread in changing_threads() else self.changes


cdef set changing_threads():
    cdef Hold hold
    return {hold.thread for hold in holds if hold.changes and not hold.waits}


cdef set waiting_threads():
    cdef Hold hold
    return {hold.thread for hold in holds if hold.waits}


cdef bint forks_from_a_call():
    """As a signal handler may. A change could then need a lock of the forking thread, and never end.

    So changes only go on as far as their next lock, where a network is whole too.
    """
    cdef Hold hold
    return not forking.isdisjoint({hold.thread for hold in holds})


cdef void nap() noexcept:
    with nogil:
        usleep(100)


def _before_fork():
    forking.add(PyThread_get_thread_ident())
    while changing_threads() - forking - (waiting_threads() if forks_from_a_call() else set()):
        nap()


def _after_fork_in_parent():
    forking.discard(PyThread_get_thread_ident())


def _after_fork_in_child():
    """The other threads do not exist here, and this one may never return to the call that it forked from."""
    cdef Hold hold
    for hold in holds:
        hold.owner.reset()
    holds.clear()
    forking.clear()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
