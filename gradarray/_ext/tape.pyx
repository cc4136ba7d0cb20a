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

from numpy import subtract

include "small_arrays.pxi"
include "pulls.pxi"

# The values of `Memory`.
cdef enum:
    FRESH = 0
    BORROWED = 2

cdef tuple NO_ARGUMENTS = ()

# Counts down, so that a heap yields the newest node first.
cdef int64_t last_order = 0


cdef dict ARITHMETIC = {operator.add: SUM, operator.sub: DIFFERENCE, operator.mul: PRODUCT}


cdef class KindFields:
    """What the compiled paths read of a `Kind`."""

    cdef public object library, dtype, work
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
    cdef int memory

    def __init__(self, double level, KindFields kind not None, shape, edges, int memory):
        self.fill(level, kind, shape, edges, memory)

    cdef inline void fill(self, double level, KindFields kind, shape, edges, int memory):
        global last_order
        last_order -= 1
        self.order = last_order
        self.level, self.kind, self.shape, self.edges = level, kind, shape, edges
        self.memory = memory


cdef class Recorded:
    """The fields of a traced array."""

    cdef public object _value, _aliases
    cdef public Node _node
    cdef object __weakref__

    def __init__(self, value, Node node not None):
        self._value, self._node = value, node


cdef inline instance_like(other):
    """An instance of the same class, without `__init__`."""
    return Py_TYPE(other).tp_new(type(other), <PyObject*>NO_ARGUMENTS, NULL)


cdef inline apply(function, tuple arguments, dict options):
    return function(*arguments, **options) if options else function(*arguments)


cdef Recorded beside(Recorded like, result, edges, int memory):
    """A traced result of the kind and level of `like`."""
    cdef Node node = Node.__new__(Node)
    shape = like._node.shape
    if not (cnp.PyArray_CheckExact(result) and has_shape(result, shape)):
        shape = result.shape
    node.fill(like._node.level, like._node.kind, shape, edges, memory)
    cdef Recorded traced = instance_like(like)
    traced._value, traced._node = result, node
    return traced


cdef inline void put(tuple items, Py_ssize_t position, item):
    """Fill an empty place of a new tuple."""
    Py_INCREF(item)
    PyTuple_SET_ITEM(items, position, item)


cdef inline bint is_number(value):
    return type(value) is float or type(value) is int


cdef class Operation:
    """Records a call whose arrays are all of one ordinary kind and level."""

    cdef public dict forward_in
    cdef public tuple rules
    cdef public int memory
    # Whether it has one result, and a rule for each operand.
    cdef public bint simple
    cdef Arithmetic arithmetic
    cdef object forward_in_numpy

    def __init__(self, forward):
        self.arithmetic = ARITHMETIC.get(forward, NO_ARITHMETIC)

    def __call__(self, *operands, **options):
        return self.call(operands, options)

    cdef call(self, tuple operands, dict options):
        cdef Recorded first = None
        cdef Node node
        cdef Py_ssize_t position, traced = 0
        for operand in operands:
            if isinstance(operand, Recorded):
                traced += 1
                node = (<Recorded>operand)._node
                if first is None:
                    first = <Recorded>operand
                if node.kind is not first._node.kind or node.level != first._node.level:
                    return self._call_mixed(operands, options)
        if first is None:
            if not (operands and cnp.PyArray_CheckExact(operands[0])):
                return apply(self._forward_for(*operands), operands, options)
            if self.forward_in_numpy is None:
                self.forward_in_numpy = self._forward_for(operands[0])
            return apply(self.forward_in_numpy, operands, options)
        cdef KindFields kind = first._node.kind
        if not (self.simple and kind.ordinary):
            return self._call_mixed(operands, options)
        cdef tuple values = PyTuple_New(len(operands))
        for position, operand in enumerate(operands):
            if isinstance(operand, Recorded):
                operand = (<Recorded>operand)._value
            elif not is_number(operand):
                if type(operand) is not type(first._value) or not has_dtype(operand, kind.dtype):
                    return self._call_mixed(operands, options)
                if not cnp.PyArray_CheckExact(operand):
                    operand = kind.library.detach(operand)
            put(values, position, operand)
        result = None
        if self.arithmetic != NO_ARITHMETIC and len(values) == 2 and not options:
            result = short_result(self.arithmetic, values[0], values[1])
        if result is None:
            forward = self.forward_in.get(kind.library) or self._forward(kind.library)
            result = apply(forward, values, options)
        if type(result) is not type(first._value) or not has_dtype(result, kind.dtype):
            return self._record(first._node.level, result, operands, values, options)
        cdef tuple arguments = (result,) + values, edges = PyTuple_New(traced)
        traced = 0
        for position, operand in enumerate(operands):
            if isinstance(operand, Recorded):
                pull = apply(self.rules[position], arguments, options)
                put(edges, traced, ((<Recorded>operand)._node, pull))
                traced += 1
        return beside(first, result, edges, self.memory)


@cython.binding(True)
def operator_methods(Operation operation):
    """The method and the reflected method for an operation on two operands."""
    cdef dict no_options = {}

    def forward(self, other):
        return operation.call((self, other), no_options)

    def reflected(self, other):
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


cdef class Sum:
    """The dense part of one node's gradient so far."""

    cdef readonly Node node
    cdef public object value, rows
    # Whether nothing else refers to the memory of `value`, and to that of the first `rows`.
    cdef public bint owned, rows_owned

    def __init__(self, Node node not None):
        self.node = node

    def add(self, part, bint owned):
        self.accumulate(part, owned)

    cdef int accumulate(self, part, bint owned) except -1:
        # Borrow the first part, allocate for the second, and then add in place.
        if self.value is None:
            self.value, self.owned = part, owned
        elif isinstance(self.value, Recorded):
            self.value, self.owned = self.value + part, False
        elif isinstance(part, Recorded):
            self.value, self.owned = part + self.value, False
        elif (short := short_result(SUM, self.value, part)) is not None:
            self.value, self.owned = short, True
        elif self.owned:
            self.value += part
        elif owned:
            part += self.value
            self.value, self.owned = part, True
        else:
            self.value, self.owned = self.value + part, True


def propagate(dict pending, bint release, retain, deferred, fitted):
    """Run the pulls, newest node first, from `pending`, which maps a node's order to its sum.

    Returns the sums at the nodes without edges, and the gradients of the nodes in `retain`.
    """
    cdef list heap = sorted(pending)
    cdef dict ends = {}, retained = {}
    cdef Sum total, target
    cdef Node node, parent
    cdef bint handed_on
    while heap:
        total = pending.pop(heappop(heap))
        node, edges = total.node, total.node.edges
        if retain and node in retain:
            retained[node] = total.result(node.kind.name, last_use=False)
        if not edges:
            ends[node] = total
            continue
        if release:
            node.edges = None
        if total.rows:
            total.densify()
        g = total.value
        handed_on = total.owned and len(edges) == 1 and node.memory != BORROWED
        for parent, pull in edges:
            part = (<Pull>pull).pull(g) if isinstance(pull, Pull) else pull(g)
            if part is None:
                continue
            target = pending.get(parent.order)
            if target is None:
                target = pending[parent.order] = instance_like(total)
                target.node = parent
                heappush(heap, parent.order)
            if type(part) is not type(g) and isinstance(part, deferred):
                part.add_to(target, handed_on)
            elif not (has_shape(part, parent.shape) and has_dtype(part, parent.kind.work)):
                target.accumulate(fitted(part, parent), True)
            else:
                target.accumulate(part, handed_on or (node.memory == FRESH and part is not g))
    return ends, retained
