# Single elements of NumPy arrays. Code with a loop over time reads them by the thousand.

def element(x, index, Operation gather, fallback):
    """`x[index]` for a traced NumPy array and an integer for each axis; otherwise None.

    `gather` is the general operation. `fallback(index, g)` gives its deferred gradient.
    """
    if not isinstance(x, Recorded):
        return None
    cdef Recorded traced = <Recorded>x
    value = traced._last_value
    if not (cnp.PyArray_CheckExact(value) and traced._last_node.kind.ordinary
            and (traced._storage is None or traced._storage.version == 0)):
        return None
    cdef tuple items = index if type(index) is tuple else (index,)
    if not items or len(items) != cnp.PyArray_NDIM(value):
        return None
    for item in items:
        if type(item) is not int:
            return None
    cdef OfElement pull = OfElement.__new__(OfElement)
    pull.kept, pull.fallback = index, fallback
    return beside(traced, value[index], ((traced._last_node, pull),), gather)


@cython.final
cdef class OfElement(Pull):
    cdef object fallback

    cdef pull(self, g):
        cdef AtElement part = AtElement.__new__(AtElement)
        part.source, part.g = self, g
        return part


@cython.final
cdef class AtElement(Deferred):
    cdef OfElement source
    cdef object g

    def add_to(self, Sum total, bint owned):
        index, target = self.source.kept, total.value
        if not (is_numpy(self.g) and (target is None or cnp.PyArray_CheckExact(target))):
            self.source.fallback(index, self.g).add_to(total, owned)
            return
        if target is None:
            target = zeros(total.node.shape, total.node.kind.work)
        elif not total.owned:
            target = cnp.PyArray_NewCopy(target, cnp.NPY_KEEPORDER)
        target[index] += self.g
        total.value, total.owned = target, True
