"""The bookkeeping of differentiation, which would cost more than a small operation if interpreted.

Only the common cases are here. The subclasses in `_autodiff` supply the rest.
"""

cimport cython
from cpython.object cimport Py_TYPE, PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int64_t

import operator
from heapq import heappop, heappush

import numpy as np
from numpy import subtract, zeros

from . import load_kernels

cdef extern from "Python.h":
    bint PyObject_GC_IsTracked(object)
    void PyObject_GC_UnTrack(void*)

include "numpy_values.pxi"
include "pulls.pxi"

# The values of `Memory` and `Flow`.
cdef enum:
    FRESH = 0
    BORROWED = 2
    CONSUMED = 3
cdef enum:
    LINEAR = 2
    SELECTION = 3

# A plain array of at most this many bytes is copied here, without looking for an earlier copy.
cdef enum:
    QUICK_COPY_BYTES = 4096

cdef tuple NO_ARGUMENTS = ()

# Counts down, so that a heap yields the newest node first.
cdef int64_t last_order = 0


cdef dict ARITHMETIC = {
    operator.add: SUM, operator.sub: DIFFERENCE, operator.mul: PRODUCT, operator.truediv: QUOTIENT
}


cdef class KindFields:
    """What the compiled paths read of a `Kind`."""

    cdef public object library, dtype, work, grad_enabled
    cdef public bint ordinary


# The trashcan frees a long chain without recursion.
@cython.final
@cython.trashcan(True)
cdef class Node:
    """A recorded value. A leaf has no edges; a node that has been released has None."""

    cdef readonly object order, shape
    cdef readonly KindFields kind
    cdef readonly double level
    cdef public object edges
    # None, unless torch's grad mode was off: then the edges that torch would follow.
    cdef public object no_grad_edges
    # None, or a list for the large plain arrays that its pulls rely on.
    cdef public object fingerprints
    cdef readonly int memory, flow
    # Whether a pull at or before this node can turn a zero gradient into NaN.
    cdef readonly bint nonlinear
    # Whether a selection at or before this node leaves out results of such a pull.
    cdef readonly bint selective

    def __init__(self, double level, KindFields kind not None, shape, edges, int memory, int flow):
        self.fill(level, kind, shape, edges, memory, flow)

    cdef int fill(self, double level, KindFields kind, shape, edges, int memory, int flow) except -1:
        global last_order
        cdef Node parent
        last_order -= 1
        self.order = last_order
        self.level, self.kind, self.shape, self.edges = level, kind, shape, edges
        self.memory, self.flow = memory, flow
        for edge in edges:
            parent = (<tuple?>edge)[0]
            self.nonlinear |= parent.nonlinear or flow < LINEAR
            self.selective |= parent.selective or (parent.nonlinear and flow == SELECTION)
        if kind.grad_enabled is not None and not kind.grad_enabled():
            self.no_grad_edges = ()

    cpdef release(self):
        self.edges = self.no_grad_edges = self.fingerprints = None


cdef class StorageFields:
    """What the compiled paths read of a `Storage`."""

    cdef public int64_t version


cdef class Recorded:
    """The fields of a traced array. After a write to its storage, they are refreshed on use."""

    cdef readonly object _last_value
    cdef readonly Node _last_node
    cdef public StorageFields _storage
    cdef public object _place
    cdef int64_t version
    cdef object __weakref__

    def __init__(self, value, Node node not None):
        self._last_value, self._last_node = value, node

    cdef inline int refresh(self) except -1:
        cdef Recorded current
        if self._storage is not None and self.version != self._storage.version:
            current = self._storage.read(self._place)
            self._rebind(current)

    cpdef _rebind(self, Recorded current):
        self._last_value, self._last_node = current._last_value, current._last_node
        self.version = 0 if self._storage is None else self._storage.version

    @property
    def _value(self):
        self.refresh()
        return self._last_value

    @property
    def _node(self):
        self.refresh()
        return self._last_node


cdef inline instance_like(other):
    """An instance of the same class, without `__init__`."""
    return Py_TYPE(other).tp_new(type(other), <PyObject*>NO_ARGUMENTS, NULL)


cdef inline apply(function, tuple arguments, dict options):
    return function(*arguments, **options) if options else function(*arguments)


cdef Recorded beside(Recorded like, result, edges, Operation operation):
    """A traced result of the kind and level of `like`."""
    cdef Node node = Node.__new__(Node), model = like._last_node
    shape = model.shape
    if not (is_numpy(result) and has_shape(result, shape)):
        shape = result.shape
    node.fill(model.level, model.kind, shape, edges, operation.memory, operation.flow)
    hide_from_collector(node)
    cdef Recorded traced = instance_like(like)
    traced._last_value, traced._last_node = result, node
    return traced


cdef int hide_from_collector(Node node) except -1:
    """Spare Python's collector a node that cannot be in a cycle: a long tape would set it off often.

    The library's own rules keep only arrays. A user's backward pass may refer to anything, so the
    nodes that come after one stay in view.
    """
    for edge in <tuple>node.edges:
        if PyObject_GC_IsTracked((<tuple>edge)[0]) and (<Node>(<tuple>edge)[0]).edges:
            return 0
    for edge in <tuple>node.edges:
        if isinstance((<tuple>edge)[1], Pull):
            PyObject_GC_UnTrack(<void*>(<tuple>edge)[1])
        PyObject_GC_UnTrack(<void*>edge)
    PyObject_GC_UnTrack(<void*>node.edges)
    PyObject_GC_UnTrack(<void*>node)


cdef inline void put(tuple items, Py_ssize_t position, item):
    """Fill an empty place of a new tuple."""
    Py_INCREF(item)
    PyTuple_SET_ITEM(items, position, item)


cdef inline bint is_number(value):
    return type(value) is float or type(value) is int


cdef inline bint is_like(x, model):
    return type(x) is type(model) or (is_numpy(x) and is_numpy(model))


cdef inline bint is_quick_to_copy(x):
    return (cnp.PyArray_CheckExact(x) and cnp.PyArray_ISONESEGMENT(x)
            and cnp.PyArray_NBYTES(x) <= QUICK_COPY_BYTES)


cdef class Operation:
    """Records a call whose arrays are all of one ordinary kind and level."""

    cdef public dict forward_in
    cdef public tuple rules
    cdef public int memory, flow
    # Whether a pull may refer to a plain operand, which the caller could change.
    cdef public bint keeps
    # Whether it has one result; and whether one rule, given the position, serves all operands.
    cdef public bint simple, variadic
    cdef Arithmetic arithmetic
    cdef object forward_in_numpy

    def __init__(self, forward):
        self.arithmetic = ARITHMETIC.get(forward, NO_ARITHMETIC)

    def __call__(self, *operands, **options):
        return self.call(operands, options)

    cdef call(self, tuple operands, dict options):
        cdef Recorded first = None
        cdef Node node, model = None
        cdef Py_ssize_t position, traced = 0
        if self.simple and not self.variadic and len(operands) > len(self.rules):
            # Each operand needs a rule, and a ufunc would write its result into a further one.
            if any([isinstance(operand, Recorded) for operand in operands[len(self.rules):]]):
                raise TypeError(f"this operation takes {len(self.rules)} traced operands at most")
        for operand in operands:
            if isinstance(operand, Recorded):
                traced += 1
                (<Recorded>operand).refresh()
                node = (<Recorded>operand)._last_node
                if first is None:
                    first, model = <Recorded>operand, node
                if node.kind is not model.kind or node.level != model.level:
                    return self._call_mixed(operands, options)
        if first is None:
            if self.arithmetic != NO_ARITHMETIC and len(operands) == 2 and not options:
                if (result := quick_result(self.arithmetic, operands[0], operands[1])) is not None:
                    return result
            if not (operands and cnp.PyArray_CheckExact(operands[0])):
                return apply(self._forward_for(*operands), operands, options)
            if self.forward_in_numpy is None:
                self.forward_in_numpy = self._forward_for(operands[0])
            return apply(self.forward_in_numpy, operands, options)
        cdef KindFields kind = model.kind
        if not (self.simple and kind.ordinary):
            return self._call_mixed(operands, options)
        cdef tuple values = PyTuple_New(len(operands))
        cdef bint unprotected = False
        model_value = first._last_value
        for position, operand in enumerate(operands):
            if isinstance(operand, Recorded):
                operand = (<Recorded>operand)._last_value
            elif not is_number(operand):
                if not (is_like(operand, model_value) and has_dtype(operand, kind.dtype)):
                    return self._call_mixed(operands, options)
                if not is_numpy(operand):
                    operand = kind.library.detach(operand)
                if self.keeps and is_quick_to_copy(operand):
                    operand = cnp.PyArray_NewCopy(operand, cnp.NPY_ANYORDER)
                elif self.keeps and (cnp.PyArray_CheckExact(operand) or not is_numpy(operand)):
                    unprotected = True
            put(values, position, operand)
        result = None
        if self.arithmetic != NO_ARITHMETIC and len(values) == 2 and not options:
            result = quick_result(self.arithmetic, values[0], values[1])
        if result is None:
            forward = self.forward_in.get(kind.library) or self._forward(kind.library)
            result = apply(forward, values, options)
        if unprotected or not (is_like(result, model_value) and has_dtype(result, kind.dtype)):
            return self._record(model.level, result, operands, values, options)
        cdef tuple arguments = (result,) + values, edges = PyTuple_New(traced)
        traced = 0
        for position, operand in enumerate(operands):
            if isinstance(operand, Recorded):
                if self.variadic:
                    pull = apply(self.rules[0], (position, result, values), options)
                else:
                    pull = apply(self.rules[position], arguments, options)
                put(edges, traced, ((<Recorded>operand)._last_node, pull))
                traced += 1
        return beside(first, result, edges, self)


@cython.binding(True)
def operator_methods(find):
    """The method and the reflected method for the operation that `find()` gives on first use."""
    cdef dict no_options = {}
    cdef Operation operation = None

    def forward(self, other):
        nonlocal operation
        if operation is None:
            operation = find()
        return operation.call((self, other), no_options)

    def reflected(self, other):
        nonlocal operation
        if operation is None:
            operation = find()
        return operation.call((other, self), no_options)

    return forward, reflected


@cython.binding(True)
def ufunc_method(dict operations, otherwise):
    """An `__array_ufunc__` that goes straight to the operations, for plain calls of their ufuncs."""
    cdef dict no_options = {}

    def array_ufunc(self, ufunc, method, /, *operands, **options):
        operation = None if options or method != "__call__" else operations.get(ufunc)
        if operation is None:
            return otherwise(self, ufunc, method, *operands, **options)
        return (<Operation?>operation).call(operands, no_options)

    return array_ufunc


cdef class Deferred:
    """What a pull returns instead of an array, when that array would be mostly zeros.

    Its `add_to(total, owned)` adds it; `owned` says that it may overwrite the pull's gradient.
    """


cdef inline batches_of(x):
    return None if cnp.PyArray_CheckExact(x) else getattr(x, "_batches", None)


cdef inline bint differ_in_batches(x, y) except -1:
    """Under `vmap`, neither may then have room for their sum."""
    return batches_of(x) != batches_of(y)


cdef class Sum:
    """The dense part of one node's gradient so far."""

    cdef readonly Node node
    cdef public object value, rows
    # Whether nothing else refers to the memory of `value`, and to that of the first `rows`.
    cdef public bint owned, rows_owned
    # If reach is followed: a sum that is nonzero at the elements that reach the result, or None
    # if all do. `whole` says that some path takes them all.
    cdef public object reach
    cdef public bint whole

    def __init__(self, Node node not None):
        self.node = node

    def add(self, part, bint owned):
        self.accumulate(part, owned)

    cpdef receive(self, part, g, int memory, bint handed_on):
        """Add what a pull made of `g`. With `handed_on`, nothing else needs the memory of `g`."""
        if type(part) is not type(g) and isinstance(part, Deferred):
            part.add_to(self, handed_on)
        elif not (has_shape(part, self.node.shape) and has_dtype(part, self.node.kind.work)):
            self.accumulate(self.without_broadcasting(part), True)
        else:
            self.accumulate(part, handed_on or (memory in (FRESH, CONSUMED) and part is not g))

    cdef without_broadcasting(self, part):
        """`fitted`, quickly for the usual NumPy operand: one that lacks the leading axes."""
        shape, kind = self.node.shape, self.node.kind
        if cnp.PyArray_CheckExact(part) and kind.ordinary and has_dtype(part, kind.work):
            added = cnp.PyArray_NDIM(part) - len(shape)
            if added > 0 and part.shape[added:] == shape:
                return kind.library.sum(part, tuple(range(added)), False)
        return self.fitted(part)

    cdef int accumulate(self, part, bint owned) except -1:
        # Borrow the first part, allocate for the second, and then add in place.
        if self.value is None:
            self.value, self.owned = part, owned
        elif isinstance(self.value, Recorded):
            self.value, self.owned = self.value + part, False
        elif isinstance(part, Recorded):
            self.value, self.owned = part + self.value, False
        elif differ_in_batches(self.value, part):
            # A library may refuse `plain + batched`.
            first, second = (part, self.value) if batches_of(part) else (self.value, part)
            self.value, self.owned = first + second, True
        elif self.owned:
            self.value += part
        elif owned:
            part += self.value
            self.value, self.owned = part, True
        else:
            self.value, self.owned = self.value + part, True


include "elements.pxi"


def propagate(dict pending, bint release, bint no_grad, retain, keep, follow):
    """Run the pulls, newest node first, from `pending`, which maps a node's order to its sum.

    With `no_grad`, torch's grad mode is honoured. `follow`, unless None, runs in place of the
    pulls of a node of which only some elements reach the result.

    `keep` is given the finished sum of each node in `retain`.

    Returns the sums at the nodes without edges, the fingerprints that were met, and the nodes that
    were run and not released.
    """
    cdef list heap = sorted(pending), fingerprints = [], visited = []
    cdef dict ends = {}
    cdef Sum total, target
    cdef Node node, parent
    cdef bint handed_on, followed
    cdef Py_ssize_t left
    while heap:
        total = pending.pop(heappop(heap))
        node, edges = total.node, total.node.edges
        # Looking up rows of a leaf relies on none of its values.
        if node.fingerprints is not None and (edges or total.value is not None):
            fingerprints += node.fingerprints
        if retain and node in retain:
            keep(total)
        if not edges:
            ends[node] = total
            continue
        if no_grad and node.no_grad_edges is not None:
            edges = node.no_grad_edges
        if release:
            node.release()
        else:
            visited.append(node)
        if total.rows:
            total.densify()
        if total.whole:
            total.reach = None
        followed = follow is not None and (total.reach is not None or node.flow == SELECTION)
        g, left = total.value, len(edges)
        for parent, pull in edges:
            left -= 1
            handed_on = node.memory != BORROWED and (
                left == 0 if node.memory == CONSUMED else len(edges) == 1
            )
            target = pending.get(parent.order)
            if target is None:
                target = instance_like(total)
                target.node = parent
            if followed:
                part = follow(total, pull, target, handed_on)
            else:
                part = (<Pull>pull).pull(g) if isinstance(pull, Pull) else pull(g)
            if part is None:
                continue
            if parent.order not in pending:
                pending[parent.order] = target
                heappush(heap, parent.order)
            target.whole |= not followed
            target.receive(part, g, node.memory, handed_on and total.owned)
    return ends, fingerprints, visited
