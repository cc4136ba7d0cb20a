# Finding the generated code for an optimizer's rule. See generated_rules.h and rule_loops.h.

cdef extern from "rule_loops.h" nogil:
    enum:
        MAX_SLOTS
        MAX_NUMBERS
        MAX_CONSTANTS
        MAX_SCALARS
        VARIANT_COUNT

    ctypedef struct Variant:
        const char* name
        const char* rule
        int slots
        bint (*applies)(const double*) noexcept nogil
        void (*float_prologue)(const double*, double, double, double*, float*) noexcept nogil
        void (*double_prologue)(const double*, double, double, double*, double*) noexcept nogil
        void (*float_loop)(const float*, float, const float*, float**, int64_t) noexcept nogil
        void (*double_loop)(const double*, double, const double*, double**, int64_t) noexcept nogil

    const Variant VARIANTS[]

cdef struct Rule:
    const Variant* variant  # NULL if the rule runs as `code`
    TileCode code[2]  # for float and for double
    int slots
    double constants[MAX_CONSTANTS]
    double lr
    double factor  # for the gradient; negative to maximize

# Places in VARIANTS, by the full name of the rule's class. A subclass gets none of its parent's.
cdef dict PLACES = {}
for place in range(VARIANT_COUNT):
    PLACES.setdefault(tuple(VARIANTS[place].rule.decode().rsplit(".", 1)), []).append(place)


cdef bint find_variant(object rule, Rule* out) except -1:
    """Fill in the rule's constants and variant. False if it has no generated code."""
    cdef int count = 0, place
    places = PLACES.get((type(rule).__module__, type(rule).__qualname__))
    if places is None:
        return False
    for name in rule.__match_args__:  # a dataclass's fields
        value = getattr(rule, name)
        for number in value if type(value) is tuple else (value,):
            if count == MAX_CONSTANTS:
                return False
            out.constants[count] = number
            count += 1
    for place in places:
        out.variant = &VARIANTS[place]
        if out.variant.applies(out.constants):
            return True
    return False


def variant_of(rule):
    """The name of the rule's generated code, and its constants, padded with zeros; or None."""
    cdef Rule found
    memset(&found, 0, sizeof(found))
    return (found.variant.name.decode(), found.constants) if find_variant(rule, &found) else None


cdef object read_rule(object rule, double lr, double factor, int slots, Rule* out):
    """Returns what must be kept alive while `out` is used; None if the kernels cannot run it."""
    kept = rule
    if not find_variant(rule, out):
        kept = rule.tile_code(lr) if slots <= MOST_SLOTS else None
        if kept is None:
            return None
        out.variant = NULL
        for k, (prologue, numbers, body) in enumerate(kept):
            out.code[k] = tile_code(prologue, numbers, body)
    if slots != (len(rule.slots) if out.variant == NULL else out.variant.slots):
        raise ValueError("the state does not match the rule")
    out.slots, out.lr, out.factor = slots, lr, -factor if rule.maximize else factor
    return kept
