# A step's view of `Targets`: checking them, and what is worked out once for each parameter.

cdef struct Progress:
    # What one parameter needs beside its arrays.
    double scalars[MOST_SCALARS]  # from the prologue, in the form that the body reads
    Scale scale
    bint stochastic
    bint has_master
    uint32_t key
    SmallState small


@cython.final
cdef class Stored:
    """Views of `Targets`, or of one of them."""

    cdef Views params, steps, masters
    cdef list states, numbers, scales
    cdef object streams, state_streams

    cdef bint fits(self, Py_ssize_t i) noexcept:
        """Whether all that belongs to a parameter can be written, and has the right form."""
        cdef const View* param = &self.params.items[i]
        cdef const View* view = &self.steps.items[i]
        cdef SmallState small
        cdef Views views
        if not (is_float(param) and param.writable and view.size == 1 and view.itemsize >= 4):
            return False
        for views in self.numbers:
            if not (is_float(&views.items[i]) and views.items[i].size == 1):
                return False
        if self.masters is not None:
            view = &self.masters.items[i]
            if view.kind != (FLOAT32 if param.itemsize == 2 else ABSENT) or (
                view.kind != ABSENT and not (view.writable and same_shape(view, param))
            ):
                return False
        if self.state_streams is not None:
            return describe_small(param, self.states, self.scales, i, &small)
        for views in self.states:
            view = &views.items[i]
            if not (view.writable and same_shape(view, param) and is_float(view)):
                return False
        return True

    cdef int advance(
        self, const Rule* rule, Py_ssize_t i, ElementType gradient, Progress* out
    ) except -1:
        """Count a step of one parameter, and work out what all its elements share."""
        cdef const View* view = &self.steps.items[i]
        cdef ElementType param = self.params.items[i].kind
        cdef double numbers[MAX_NUMBERS]
        cdef double step = read_number(view, view.data) + 1
        cdef int k
        write_number(view, view.data, step)
        for k in range(len(self.numbers)):
            view = &(<Views>self.numbers[k]).items[i]
            numbers[k] = read_number(view, view.data)
        if rule.variant == NULL:
            run_prologue(&rule.code[<int>(param == FLOAT64)], step, out.scalars)
        elif param == FLOAT64:
            rule.variant.double_prologue(rule.constants, rule.lr, step, numbers, out.scalars)
        else:
            rule.variant.float_prologue(rule.constants, rule.lr, step, numbers, <float*>out.scalars)
        for k in range(len(self.numbers)):
            view = &(<Views>self.numbers[k]).items[i]
            write_number(view, view.data, numbers[k])
        out.scale = split_scale(rule.factor, param, gradient)
        out.has_master = self.masters is not None and self.masters.items[i].kind != ABSENT
        out.stochastic = (
            self.streams is not None and param in (FLOAT16, BFLOAT16) and not out.has_master
        )
        if out.stochastic:
            out.key = noise_key(self.streams[i], step)
        out.small.itemsize = 0
        if self.state_streams is not None:
            describe_small(&self.params.items[i], self.states, self.scales, i, &out.small)
            for k in range(out.small.slots):
                out.small.keys[k][0] = scramble(noise_key(self.state_streams[i], step) + k + 1)
                out.small.keys[k][1] = scramble(out.small.keys[k][0])
        return 0


cdef Stored stored_in(targets, cut=None):
    """None if the kernels cannot reach all the arrays. `cut` is a slice of the targets."""
    cdef Stored stored = Stored.__new__(Stored)
    cdef Views views
    stored.params = Views(part(targets.params, cut))
    if not stored.params.complete:
        return None
    stored.steps = Views(part(targets.steps, cut), True)
    stored.states = [Views(part(each, cut), True) for each in targets.states]
    stored.numbers = [Views(part(each, cut), True) for each in targets.numbers]
    stored.scales = [Views(part(each, cut), True) for each in targets.scales]
    if targets.masters is not None:
        stored.masters = Views(part(targets.masters, cut), True)
    stored.streams = part(targets.streams, cut)
    stored.state_streams = part(targets.state_streams, cut)
    for views in [stored.steps, stored.masters, *stored.states, *stored.numbers, *stored.scales]:
        if views is not None and not (views.complete and views.count == stored.params.count):
            return None
    return stored if len(stored.numbers) <= MAX_NUMBERS else None


cdef inline object part(items, cut):
    return items if cut is None or items is None else items[cut]
