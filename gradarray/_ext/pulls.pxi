# The commonest rules. Each pull is one object where a closure is three, and needs no frame to run.

cdef class Pull:
    """Passes the gradient on as it is. Subclasses use `kept`."""

    cdef object kept

    def __call__(self, g):
        return self.pull(g)

    cdef pull(self, g):
        return g


@cython.final
cdef class Times(Pull):
    cdef pull(self, g):
        return multiply(g, self.kept)


@cython.final
cdef class ThroughTanh(Pull):
    cdef pull(self, g):
        lost = multiply(g, self.kept)
        if cnp.PyArray_CheckExact(lost):
            return subtract(g, operator.imul(lost, self.kept), out=lost)
        return g - lost * self.kept


@cython.final
cdef class Structured(Pull):
    """A pull that can tell which of its operand's elements reach the result.

    `spread` turns the mask of the result's elements that do into the operand's. If `informed`,
    `function` takes the result's mask as an optional second argument.
    """

    cdef readonly object function, spread
    cdef readonly bint informed

    def __init__(self, function, spread, bint informed=False):
        self.function, self.spread, self.informed = function, spread, informed

    cdef pull(self, g):
        return self.function(g)


cdef Pull UNCHANGED = Pull()


cdef inline keeping(Pull pull, value):
    pull.kept = value
    return pull


def sum_rule(z, x, y):
    return UNCHANGED


def left_factor_rule(z, x, y):
    return keeping(Times.__new__(Times), y)


def right_factor_rule(z, x, y):
    return keeping(Times.__new__(Times), x)


def tanh_rule(y, x):
    return keeping(ThroughTanh.__new__(ThroughTanh), y)
