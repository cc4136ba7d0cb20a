"""Checks that a variable, an attribute, a container or an array is as it was when they were made.

They run before every call of a jitted function. Each keeps the objects that it compares by
address alive, so that no address can be reused.
"""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.dict cimport PyDict_Next, PyDict_Size
from cpython.object cimport Py_TYPE, PyObject
from libc.string cimport memcmp

import numpy as np

cnp.import_array()

cdef extern from "Python.h":
    PyObject* PyCell_GET(object cell)
    PyObject* PyDict_GetItemWithError(object mapping, object key) except? NULL
    PyObject* PyFunction_GET_CODE(object function)
    PyObject* PyFunction_GET_DEFAULTS(object function)
    PyObject* PyFunction_GET_KW_DEFAULTS(object function)
    PyObject** PySequence_Fast_ITEMS(object sequence)
    Py_ssize_t PyList_GET_SIZE(object items)
    object PyObject_GenericGetDict(object owner, void* context)

cdef object missing = object()


def instance_dict(owner):
    """An object's own attributes, or None, found without running any code of its class."""
    return PyObject_GenericGetDict(owner, NULL) if type(owner).__dictoffset__ else None


cdef inline object or_missing(PyObject* value):
    return missing if value == NULL else <object>value


cdef inline bint same(PyObject* new, object old) except -1:
    return old is missing if new == NULL else new == <PyObject*>old or equal(<object>new, old)


cdef bint equal(object new, object old) except -1:
    """Whether no function could tell the two apart, short of asking for their addresses."""
    kind = type(old)
    if new is old or type(new) is not kind:
        return new is old
    if kind is int or kind is str or kind is bytes:
        return new == old
    if kind is tuple:
        if len(new) != len(old):
            return False
        for first, second in zip(new, old):
            if not equal(first, second):
                return False
        return True
    if kind is float or kind is complex or (issubclass(kind, np.number) and kind in np.ScalarType):
        # By their bits, since 0.0 equals -0.0 and NaN equals nothing.
        new, old = np.asarray(new), np.asarray(old)
        return new.dtype == old.dtype and new.tobytes() == old.tobytes()
    return False


cdef class Check:
    cdef str message
    cdef readonly Py_ssize_t copied_bytes

    cdef bint holds(self) except -1:
        raise NotImplementedError


cdef class Checks:
    cdef tuple checks

    def __init__(self, checks):
        self.checks = tuple([<Check?>check for check in checks])

    def changed(self):
        """What the first check that fails says, or None."""
        for check in self.checks:
            if not (<Check>check).holds():
                return (<Check>check).message
        return None


@cython.final
cdef class Entry(Check):
    """A key of a dict keeps its value, or stays absent."""

    cdef object mapping, key, value

    def __init__(self, str message, mapping, key):
        self.message, self.mapping, self.key = message, mapping, key
        self.value = or_missing(PyDict_GetItemWithError(mapping, key))

    cdef bint holds(self) except -1:
        return same(PyDict_GetItemWithError(self.mapping, self.key), self.value)


@cython.final
cdef class Absent(Check):
    """A dict gains none of these keys.

    Keys are added at the end, so they are looked up only when the length or the last key is new.
    """

    cdef object mapping, last_key
    cdef tuple keys
    cdef Py_ssize_t length, last_position

    def __init__(self, str message, mapping, keys):
        self.message, self.mapping, self.keys = message, mapping, tuple(keys)
        self.note_the_end()

    cdef int note_the_end(self) except -1:
        cdef Py_ssize_t position = 0, before = 0
        cdef PyObject* key = NULL
        while PyDict_Next(self.mapping, &position, &key, NULL):
            self.last_position, before = before, position
        self.length, self.last_key = PyDict_Size(self.mapping), or_missing(key)
        return 0

    cdef bint holds(self) except -1:
        cdef Py_ssize_t position = self.last_position
        cdef PyObject* last
        if PyDict_Size(self.mapping) == self.length and (
            self.length == 0
            or PyDict_Next(self.mapping, &position, &last, NULL)
            and last == <PyObject*>self.last_key
            and not PyDict_Next(self.mapping, &position, &last, NULL)
        ):
            return True
        for key in self.keys:
            if PyDict_GetItemWithError(self.mapping, key) != NULL:
                return False
        self.note_the_end()
        return True


@cython.final
cdef class Cell(Check):
    cdef object cell, value

    def __init__(self, str message, cell):
        self.message, self.cell, self.value = message, cell, or_missing(PyCell_GET(cell))

    cdef bint holds(self) except -1:
        return same(PyCell_GET(self.cell), self.value)


@cython.final
cdef class Definition(Check):
    """A Python function keeps its code and its defaults."""

    cdef object function, code, defaults, keyword_defaults

    def __init__(self, str message, function):
        self.message, self.function, self.code = message, function, function.__code__
        self.defaults = or_missing(PyFunction_GET_DEFAULTS(function))
        self.keyword_defaults = or_missing(PyFunction_GET_KW_DEFAULTS(function))

    cdef bint holds(self) except -1:
        return (
            PyFunction_GET_CODE(self.function) == <PyObject*>self.code
            and or_missing(PyFunction_GET_KW_DEFAULTS(self.function)) is self.keyword_defaults
            and same(PyFunction_GET_DEFAULTS(self.function), self.defaults)
        )


@cython.final
cdef class Instance(Check):
    """An object keeps its class and its dict of attributes."""

    cdef object owner, kind, attributes

    def __init__(self, str message, owner):
        self.message, self.owner, self.kind = message, owner, type(owner)
        self.attributes = instance_dict(owner)

    cdef bint holds(self) except -1:
        return <PyObject*>Py_TYPE(self.owner) == <PyObject*>self.kind and (
            self.attributes is None or PyObject_GenericGetDict(self.owner, NULL) is self.attributes
        )


@cython.final
cdef class Reading(Check):
    """`read(owner)` keeps its result. A slot or a context variable may also stay unset."""

    cdef object read, owner
    cdef readonly object value

    def __init__(self, str message, read, owner):
        self.message, self.read, self.owner = message, read, owner
        self.value = self.current()

    cdef object current(self):
        try:
            return self.read(self.owner)
        except (AttributeError, LookupError):
            return missing

    cdef bint holds(self) except -1:
        return equal(self.current(), self.value)


@cython.final
cdef class ListItems(Check):
    """A list keeps its length, and one item in every `step`."""

    cdef object items
    cdef Py_ssize_t length, step
    cdef readonly tuple kept

    def __init__(self, str message, items, Py_ssize_t step):
        self.message, self.items, self.step = message, items, step
        self.length = list.__len__(items)
        self.kept = tuple(list.__getitem__(items, slice(None, None, step)))
        self.copied_bytes = len(self.kept) * sizeof(PyObject*)

    cdef bint holds(self) except -1:
        cdef Py_ssize_t i, count = len(self.kept)
        if PyList_GET_SIZE(self.items) != self.length:
            return False
        if count and self.step == 1 and not memcmp(
            PySequence_Fast_ITEMS(self.items),
            PySequence_Fast_ITEMS(self.kept),
            count * sizeof(PyObject*),
        ):
            return True
        for i in range(count):
            # Comparing two numbers calls NumPy, which may let another thread shorten the list.
            if PyList_GET_SIZE(self.items) != self.length or not same(
                PySequence_Fast_ITEMS(self.items)[i * self.step], self.kept[i]
            ):
                return False
        return True


@cython.final
cdef class DictItems(Check):
    """A dict keeps its length, and its first `count` keys and values in their order."""

    cdef object mapping
    cdef Py_ssize_t length
    cdef readonly list keys, values

    def __init__(self, str message, mapping, Py_ssize_t count):
        cdef Py_ssize_t position = 0
        cdef PyObject *key
        cdef PyObject *value
        self.message, self.mapping, self.keys, self.values = message, mapping, [], []
        self.length = PyDict_Size(mapping)
        while len(self.keys) < count and PyDict_Next(mapping, &position, &key, &value):
            self.keys.append(<object>key)
            self.values.append(<object>value)
        self.copied_bytes = 2 * len(self.keys) * sizeof(PyObject*)

    cdef bint holds(self) except -1:
        cdef Py_ssize_t i, position = 0
        cdef PyObject *key
        cdef PyObject *value
        if PyDict_Size(self.mapping) != self.length:
            return False
        for i in range(len(self.keys)):
            if not PyDict_Next(self.mapping, &position, &key, &value):
                return False
            if key != <PyObject*>self.keys[i] or value != <PyObject*>self.values[i]:
                if not equal((<object>key, <object>value), (self.keys[i], self.values[i])):
                    return False
        return True


include "watched_arrays.pxi"
