"""Holding back signals while arrays are written, so that no handler sees the work half done.

The handlers are swapped below Python, which costs little and keeps those of other libraries.
"""

from _signal import getsignal  # signal.getsignal wraps its result in an enum, which is slow
from signal import valid_signals
from threading import main_thread

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_get_thread_ident
from libc.signal cimport SIGABRT, SIGFPE, SIGILL, SIGINT, SIGSEGV, SIGTERM, sig_atomic_t
from posix.signal cimport SA_RESTART, kill, sigaction, sigaction_t
from posix.unistd cimport getpid

cdef extern from "<signal.h>" nogil:
    enum:
        NSIG
        SIGBUS

cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void*, void*, void (*)() noexcept nogil)

# A fault cannot wait: the instruction that caused it would run again.
cdef tuple DEFERRABLE = tuple(
    sorted(set(map(int, valid_signals())) - {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV})
)
cdef int held[NSIG]
cdef int held_count = 0
cdef sigaction_t displaced[NSIG]
cdef volatile sig_atomic_t arrived[NSIG]
cdef sigaction_t noting


cdef void note(int number) noexcept nogil:
    arrived[number] = True


cdef int hold() except -1:
    """Displace the handlers of SIGINT, SIGTERM and every signal that Python handles."""
    global held_count
    cdef int number
    for signal in DEFERRABLE:
        number = signal
        if number == SIGINT or number == SIGTERM or callable(getsignal(signal)):
            arrived[number] = False
            sigaction(number, &noting, &displaced[number])
            held[held_count] = number
            held_count += 1
    return 0


cdef void restore() noexcept nogil:
    global held_count
    cdef sigaction_t found
    cdef int number
    for number in held[:held_count]:
        sigaction(number, &displaced[number], &found)
        if found.sa_handler != note:  # one that was installed meanwhile stays
            sigaction(number, &found, NULL)
    held_count = 0


def uninterrupted(function, *arguments):
    """`function(*arguments)`. Signals that come meanwhile are delivered after it."""
    cdef int count, number
    # Python runs handlers in the main thread alone.
    if held_count or <unsigned long>PyThread_get_thread_ident() != main_thread().ident:
        return function(*arguments)
    try:
        hold()
        PyErr_CheckSignals()  # one that came just before
        return function(*arguments)
    finally:
        count = held_count
        restore()
        for number in held[:count]:
            if arrived[number]:
                kill(getpid(), number)


noting.sa_handler, noting.sa_flags = note, SA_RESTART
# Another thread may fork meanwhile, and its child must not stay deaf.
pthread_atfork(NULL, NULL, restore)
