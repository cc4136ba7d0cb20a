"""Holding back signals while arrays are written, so that no handler sees the work half done.

The handlers are swapped below Python, which costs little and keeps those of other libraries.
On Windows it is Python's own handlers that are swapped: Jupyter interrupts a cell there without
any signal, and the C runtime resets a handler, from another thread, each time that it calls it.
"""

# The functions of `signal` wrap their results in enums, which is slow.
from _signal import getsignal
from _signal import signal as setsignal
from signal import valid_signals
from threading import main_thread

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_get_thread_ident
from libc.signal cimport SIGINT, SIGTERM, sig_atomic_t

ctypedef void (*Handler)(int number) noexcept nogil

cdef extern from "operating_system.h" nogil:
    enum:
        NSIG
        GA_ON_WINDOWS
    ctypedef struct ga_handler:
        pass
    void ga_displace_handler(int number, Handler ours, ga_handler* saved)
    void ga_restore_handler(int number, Handler ours, ga_handler* saved)
    void ga_send_again(int number)
    void ga_after_fork(void (*)() noexcept nogil)

# A fault cannot wait: the instruction that caused it would run again.
cdef set FAULTS = {"SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV"}
cdef tuple DEFERRABLE = tuple(
    sorted([int(each) for each in valid_signals() if getattr(each, "name", None) not in FAULTS])
)
cdef int held[NSIG]
cdef int held_count = 0
cdef ga_handler displaced[NSIG]
cdef list displaced_in_python = []
cdef volatile sig_atomic_t arrived[NSIG]


cdef void note(int number) noexcept nogil:
    arrived[number] = True


def note_in_python(int number, frame):
    note(number)


cdef int hold() except -1:
    """Displace the handlers of SIGINT, SIGTERM and every signal that Python handles."""
    global held_count
    cdef int number
    for signal in DEFERRABLE:
        number, handler = signal, getsignal(signal)
        if number == SIGINT or number == SIGTERM or callable(handler):
            arrived[number] = False
            ga_displace_handler(number, note, &displaced[number])
            held[held_count] = number
            held_count += 1
            if GA_ON_WINDOWS and callable(handler):
                displaced_in_python.append((signal, handler))
                setsignal(signal, note_in_python)
    return 0


cdef void restore() noexcept nogil:
    global held_count
    cdef int number
    for number in held[:held_count]:
        ga_restore_handler(number, note, &displaced[number])
    held_count = 0


cdef int restore_in_python() except -1:
    if not displaced_in_python:
        return 0
    try:
        signal, handler = displaced_in_python[len(displaced_in_python) - 1]
        if getsignal(signal) is note_in_python:  # one that was installed meanwhile stays
            setsignal(signal, handler)
        displaced_in_python.pop()
    finally:
        # Setting a handler runs those that are due, and one that is back in place may raise.
        restore_in_python()
    return 0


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
        try:
            restore_in_python()
        finally:
            restore()
        for number in held[:count]:
            if arrived[number]:
                ga_send_again(number)


# Another thread may fork meanwhile, and its child must not stay deaf.
ga_after_fork(restore)
