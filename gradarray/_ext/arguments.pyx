"""Taking trees apart and putting them together, which `jit` does on every call."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdint cimport int64_t, uintptr_t

from gradarray._ext.views cimport View, try_view

import numpy as np

cnp.import_array()

cdef tuple NUMPY_NUMBERS = (np.number, np.bool_)

# What `describe` says of a value that is not handled here, and the tags in a key.
cpdef enum Part:
    STATIC  # it selects the recording
    BRANCH
    ARRAY  # an input whose memory the executor can read
    FOREIGN  # an array that it cannot read: traced, a stand-in, or on a device
    FLOAT
    SCALAR
    TUPLE
    LIST
    DICT

cdef struct Words:
    int64_t* data
    Py_ssize_t count, room


cdef inline int push(Words* words, int64_t word) except -1:
    cdef int64_t* grown
    if words.count == words.room:
        grown = <int64_t*>PyMem_Realloc(words.data, 8 * (2 * words.room + 64))
        if grown == NULL:
            raise MemoryError()
        words.data, words.room = grown, 2 * words.room + 64
    words.data[words.count] = word
    words.count += 1


@cython.final
cdef class Flat:
    """A tree as its arrays and floats, and a key that holds all the rest.

    `describe(value)` gives a `Part`, something hashable, and either a branch's children and how to
    make it of others, or an array that `views` can read. The key leaves out the lengths of the
    leaves whose positions are in `unsized`.
    """

    cdef readonly list leaves
    cdef readonly tuple key
    # A pointer to the lowest byte of each leaf.
    cdef readonly bytes addresses
    cdef readonly bint has_foreign
    cdef Words words, pointers
    cdef list statics, kept
    cdef dict first_at
    cdef object describe
    cdef frozenset unsized

    def __init__(self, tree, describe, frozenset unsized=None):
        self.unsized = unsized
        self.leaves, self.statics, self.kept, self.describe = [], [None], [], describe
        self.add(tree, 0)
        self.statics[0] = PyBytes_FromStringAndSize(<char*>self.words.data, 8 * self.words.count)
        self.key = tuple(self.statics)
        self.addresses = PyBytes_FromStringAndSize(<char*>self.pointers.data, 8 * self.pointers.count)

    def __dealloc__(self):
        PyMem_Free(self.words.data)
        PyMem_Free(self.pointers.data)

    cdef int add(self, value, int depth) except -1:
        cdef Part part
        if cnp.PyArray_CheckExact(value):
            return self.add_ndarray(value, value, ARRAY)
        kind = type(value)
        if depth > 100:
            raise RecursionError("an argument is nested more than 100 deep, or contains itself")
        if kind is tuple or kind is list or kind is dict:
            part = TUPLE if kind is tuple else LIST if kind is list else DICT
            push(&self.words, part + 16 * len(value))
            if kind is dict:
                for name, child in (<dict>value).items():
                    self.statics.append(name if type(name) is str else (type(name), name))
                    self.add(child, depth + 1)
            else:
                for child in value:
                    self.add(child, depth + 1)
        elif kind is float or isinstance(value, NUMPY_NUMBERS):
            self.kept.append(cnp.PyArray_FROM_O(value))
            self.add_ndarray(value, self.kept[len(self.kept) - 1], FLOAT if kind is float else SCALAR)
        elif kind is int or kind is str or kind is bool or value is None:
            push(&self.words, STATIC + 16 * (kind is bool))
            self.statics.append(value)
        else:
            part, static, content = self.describe(value)
            push(&self.words, part)
            self.statics.append(static)
            if part == BRANCH:
                self.add(content[0], depth + 1)
            elif part == FOREIGN or (part == ARRAY and not self.add_array(value, content)):
                self.leaves.append(value)
                self.has_foreign = True
        return 0

    cdef int add_ndarray(self, leaf, cnp.ndarray array, Part part) except -1:
        cdef int number = cnp.PyArray_TYPE(array)
        if number > cnp.NPY_CDOUBLE:
            self.statics.append(array.dtype)
        number = 4 * number + 2 * cnp.PyArray_ISALIGNED(array) + cnp.PyArray_ISNOTSWAPPED(array)
        push(&self.words, part + 16 * number)
        shape, strides = <int64_t*>array.shape, <int64_t*>array.strides
        return self.add_memory(leaf, array.data, array.ndim, shape, strides)

    cdef bint add_array(self, leaf, array) except -1:
        cdef View view
        self.kept.append(array)
        if cnp.PyArray_Check(array):
            self.add_ndarray(leaf, array, ARRAY)
        elif try_view(array, &view, True) and view.aligned:
            self.add_memory(leaf, view.data, view.ndim, view.shape, view.strides)
        else:
            return False
        return True

    cdef int add_memory(self, leaf, char* data, int ndim, int64_t* shape, int64_t* strides) except -1:
        cdef Py_ssize_t axis, first, count = self.pointers.count
        cdef bint is_empty = False
        for axis in range(ndim):
            is_empty |= shape[axis] == 0
        push(&self.words, ndim)
        if self.unsized is not None and count in self.unsized:
            push(&self.words, -1)
            push(&self.pointers, 0)
            self.leaves.append(leaf)
            return 0
        for axis in range(ndim):
            push(&self.words, shape[axis])
            push(&self.words, 0 if is_empty or shape[axis] == 1 else strides[axis])
            if strides[axis] < 0 and not is_empty:
                data += (shape[axis] - 1) * strides[axis]
        # Arrays that begin at one address may be tied.
        if count < 16:
            first = 0
            while first < count and self.pointers.data[first] != <int64_t><uintptr_t>data:
                first += 1
        else:
            if self.first_at is None:
                self.first_at = {self.pointers.data[axis]: axis for axis in range(count - 1, -1, -1)}
            first = self.first_at.setdefault(<int64_t><uintptr_t>data, count)
        push(&self.words, first)
        push(&self.pointers, <int64_t><uintptr_t>data)
        self.leaves.append(leaf)
        return 0


@cython.final
cdef class Branch:
    """In a template, a container other than a tuple, list or dict: `make(children)`."""

    cdef readonly object make, children

    def __init__(self, make, children):
        self.make, self.children = make, children


@cython.final
cdef class Leaf:
    """In a template, the place of a leaf. `convert`, unless None, is applied to it."""

    cdef readonly Py_ssize_t position
    cdef readonly object convert

    def __init__(self, position, convert=None):
        self.position, self.convert = position, convert


def take_apart(tree, describe):
    """A template of the tree for `filled`, its leaves in the order of `Flat`, and its other objects."""
    cdef list found = [], statics = []
    return template_of(tree, describe, found, statics), found, statics


cdef template_of(value, describe, list found, list statics):
    kind = type(value)
    if kind is dict:
        return {k: template_of(x, describe, found, statics) for k, x in (<dict>value).items()}
    if kind is tuple or kind is list:
        children = [template_of(child, describe, found, statics) for child in value]
        return children if kind is list else tuple(children)
    if kind is int or kind is str or kind is bool or value is None:
        part = STATIC
    elif cnp.PyArray_CheckExact(value) or kind is float or isinstance(value, NUMPY_NUMBERS):
        part = ARRAY
    else:
        part, _, content = describe(value)
    if part == BRANCH:
        return Branch(content[1], template_of(content[0], describe, found, statics))
    (statics if part == STATIC else found).append(value)
    return value if part == STATIC else Leaf(len(found) - 1)


cpdef filled(template, list leaves):
    """A tree like the template, with these leaves."""
    kind = type(template)
    if kind is Leaf:
        position = (<Leaf>template).position
        leaf = leaves[position if position >= 0 else len(leaves) + position]
        return leaf if (<Leaf>template).convert is None else (<Leaf>template).convert(leaf)
    if kind is dict:
        return {name: filled(child, leaves) for name, child in (<dict>template).items()}
    if kind is tuple or kind is list:
        children = [filled(child, leaves) for child in template]
        return children if kind is list else tuple(children)
    if kind is Branch:
        return (<Branch>template).make(filled((<Branch>template).children, leaves))
    return template


def leaves(value):
    """What lies in tuples, lists and dicts, at any depth."""
    cdef list found = []
    collect(value, found)
    return found


cdef int collect(value, list found) except -1:
    if type(value) is dict:
        value = (<dict>value).values()
    elif not isinstance(value, (tuple, list)):
        found.append(value)
        return 0
    for item in value:
        collect(item, found)


cpdef map_leaves(function, value):
    kind = type(value)
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in (<dict>value).items()}
    if not isinstance(value, (tuple, list)):
        return function(value)
    cdef list items = [map_leaves(function, item) for item in value]
    if kind is list:
        return items
    return tuple(items) if kind is tuple else getattr(kind, "_make", kind)(items)
