"""Holding back Ctrl-C and SIGTERM while a step writes, so that no handler sees it half done.

The handlers are swapped below Python, which costs little and keeps those of other libraries.
"""

from threading import main_thread

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_get_thread_ident
from libc.signal cimport SIGINT, SIGTERM, sig_atomic_t
from posix.signal cimport SA_RESTART, kill, sigaction, sigaction_t
from posix.unistd cimport getpid

cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void*, void*, void (*)() noexcept nogil)

cdef enum:
    COUNT = 2

cdef int[COUNT] NUMBERS = [SIGINT, SIGTERM]
cdef sigaction_t displaced[COUNT]
cdef volatile sig_atomic_t arrived[COUNT]
cdef sigaction_t noting
cdef bint holding = False


cdef void note(int number) noexcept nogil:
    arrived[number == SIGTERM] = True


cdef void restore() noexcept nogil:
    global holding
    cdef sigaction_t found
    for i in range(COUNT if holding else 0):
        sigaction(NUMBERS[i], &displaced[i], &found)
        if found.sa_handler != note:  # one that was installed meanwhile stays
            sigaction(NUMBERS[i], &found, NULL)
    holding = False


def uninterrupted(function, *arguments):
    """`function(*arguments)`. Signals that come meanwhile are delivered after it."""
    global holding
    # Python runs handlers in the main thread alone.
    if holding or <unsigned long>PyThread_get_thread_ident() != main_thread().ident:
        return function(*arguments)
    for i in range(COUNT):
        arrived[i] = False
        sigaction(NUMBERS[i], &noting, &displaced[i])
    holding = True
    try:
        PyErr_CheckSignals()  # one that came just before
        return function(*arguments)
    finally:
        restore()
        for i in range(COUNT):
            if arrived[i]:
                kill(getpid(), NUMBERS[i])


noting.sa_handler, noting.sa_flags = note, SA_RESTART
# Another thread may fork meanwhile, and its child must not stay deaf.
pthread_atfork(NULL, NULL, restore)
