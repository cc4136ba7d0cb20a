# cython: infer_types=True
"""A line search for the Wolfe conditions: bracket a step, then narrow the bracket.

It is algorithms 3.5 and 3.6 of Nocedal and Wright, Numerical Optimization (2006), with cubic
interpolation. It sees only numbers; a line does the moving and evaluating. It is compiled because,
with few variables, this arithmetic would take longer than that on the vectors.
"""

cimport cython
from libc.math cimport INFINITY, NAN, fabs, isfinite, ldexp, sqrt

# The Armijo condition: f(t) - f(0) <= SUFFICIENT_DECREASE * t * f'(0).
cdef double SUFFICIENT_DECREASE = 1e-4
# The curvature condition: f'(t) >= CURVATURE * f'(0), and if strong, f'(t) <= -CURVATURE * f'(0).
cdef double CURVATURE = 0.9

cdef double MOST_GROWTH = 10.0
# The share of the bracket, at either end, that two trials in a row may not fall in.
cdef double MARGIN = 0.1
# Where rounding hides the loss's change, more trials than this only chase noise.
cdef int MOST_NOISY_TRIALS = 2


@cython.final
cdef class Trial:
    cdef readonly double length, loss, slope
    # The loss less that at length 0; infinite if the loss or gradient is not finite.
    cdef readonly double increase

    def __cinit__(self, double length, double loss, double increase, double slope):
        self.length, self.loss, self.increase, self.slope = length, loss, increase, slope


@cython.final
cdef class SearchResult:
    cdef readonly Trial best  # of length 0 if no trial lowered the loss enough
    cdef readonly list trials
    cdef readonly double next_length  # what would have been tried next

    def __cinit__(self, Trial best, list trials, double next_length):
        self.best, self.trials, self.next_length = best, trials, next_length


def search(
    line, double loss, double slope, double length, double budget, double least_width, noise=None,
    bint weak_wolfe=False,
):
    """Look for a step that meets the strong Wolfe conditions, or else the lowest one.

    Args:
        line: Its `evaluate_trial` gives the loss and slope at a step length. Its `save_trial` keeps
            the last trial's gradient, since the search may come back to it.
        loss: The value at 0.
        slope: The derivative at 0, which is negative.
        length: The first trial.
        budget: The most trials, at least 1.
        least_width: The width at which a bracket is given up.
        noise: A decrease this small may be rounding, and is judged by the slopes instead, as in
            the approximate Wolfe conditions of Hager and Zhang (2005).
            With None, the trials are those of torch.optim.LBFGS.
        weak_wolfe: Ask only for the weak conditions, as when bounds make the slope jump.
    """
    # `low` is the best trial so far. Once there is a `high`, a good step lies between the two.
    cdef Trial trial, previous, low = Trial(0.0, loss, 0.0, slope), high = None
    cdef list trials = []
    cdef bint was_near_end = False
    while True:
        trial = evaluated_trial(line, length, loss, slope, noise)
        trials.append(trial)
        may_be_noise = (
            noise is not None and 0 < trial.increase <= noise and trial.slope < CURVATURE * slope
        )
        if may_be_noise and high is None and len(trials) < budget:
            # Still downhill, so this increase may be rounding: look further before turning back.
            length *= MOST_GROWTH
            continue
        previous = low
        too_long = trial.increase > SUFFICIENT_DECREASE * length * slope
        if too_long or (trial.increase >= low.increase and (high is not None or len(trials) > 2)):
            high = trial
        elif trial.slope >= CURVATURE * slope and (weak_wolfe or trial.slope <= -CURVATURE * slope):
            return SearchResult(trial, trials, length)
        else:
            if trial.slope * (1.0 if high is None else high.length - low.length) >= 0:
                high = low
            low = trial

        if high is None:
            least = length + 0.01 * (length - previous.length)
            length = cubic_minimum(previous, trial, least, length * MOST_GROWTH)
            if noise is not None:
                length = extrapolated(previous, trial, length)
            finished = not isfinite(length)
        else:
            length = interpolated(low, high, trials, noise is not None)
            if high.increase < INFINITY:
                length, was_near_end = away_from_ends(length, low, high, was_near_end)
            width = fabs(high.length - low.length)
            finished = width < least_width or length in (low.length, high.length)
            if noise is not None and len(trials) > MOST_NOISY_TRIALS:
                finished = finished or -slope * width <= noise
        if finished or len(trials) >= budget:
            return SearchResult(low, trials, length)
        if low is trial:
            line.save_trial()


cpdef Trial evaluated_trial(line, double length, double start, double slope, noise):
    """The trial at `length`, on a line that begins with the loss `start` and this slope."""
    cdef double loss, end_slope
    loss, end_slope = line.evaluate_trial(length)
    if not (isfinite(loss) and isfinite(end_slope)):
        return Trial(length, loss, INFINITY, NAN)
    increase = loss - start
    if noise is not None and -<double>noise <= increase <= 0:
        by_trapezoid = length * (slope + end_slope) / 2
        # A loss that has cancelled to exactly 0 says nothing of its own rounding.
        if fabs(by_trapezoid) <= noise or (loss == start == 0 and end_slope >= CURVATURE * slope):
            increase = by_trapezoid
    return Trial(length, loss, increase, end_slope)


cdef double extrapolated(Trial previous, Trial trial, double cubic) noexcept:
    """Where the loss is nearly straight or concave, a cubic says little, so go further."""
    if trial.slope <= previous.slope or cubic < 2 * trial.length:
        return trial.length * (MOST_GROWTH if trial.slope <= previous.slope else 4)
    return cubic


cdef double interpolated(Trial low, Trial high, list trials, bint guarded):
    span = high.length - low.length
    if high.increase == INFINITY:
        # Halve at first, then back off ever faster: the step may be too long by many powers of 10.
        failures = [trial.increase for trial in trials].count(INFINITY) if low.length == 0 else 1
        return low.length + ldexp(span, -(1 << min(<int>failures - 1, 4)))
    cubic = cubic_minimum(low, high, min(low.length, high.length), max(low.length, high.length))
    excess = high.increase - low.increase - low.slope * span
    if guarded and high.increase > low.increase and excess > 0:
        # Where the loss climbs faster than a cubic can, a parabola comes back further (Moré and
        # Thuente, 1994).
        parabola = low.length - low.slope * span / (2 * excess) * span
        if fabs(parabola - low.length) < fabs(cubic - low.length):
            return (cubic + parabola) / 2
    return cubic


cdef double cubic_minimum(Trial first, Trial second, double least, double most) noexcept:
    """The minimum in [least, most] of the cubic through two trials, or else the middle.

    This is equation 3.59 of Nocedal and Wright.
    """
    if first.length > second.length:
        first, second = second, first
    span = second.length - first.length
    if span > 0:
        d1 = first.slope + second.slope - 3 * (second.increase - first.increase) / span
        # Scaled, so that the squares neither overflow nor vanish.
        unit = max(fabs(d1), fabs(first.slope), fabs(second.slope)) or 1.0
        d1, left, right = d1 / unit, first.slope / unit, second.slope / unit
        square = d1 * d1 - left * right
        if square >= 0:
            d2 = sqrt(square)
            divisor = right - left + 2 * d2
            if divisor:
                return min(max(second.length - span * (right + d2 - d1) / divisor, least), most)
    return (least + most) / 2


cdef (double, bint) away_from_ends(double length, Trial low, Trial high, bint was_near_end) noexcept:
    """The length to try, moved inwards if need be, and whether it is still near an end."""
    least, most = min(low.length, high.length), max(low.length, high.length)
    margin = MARGIN * (most - least)
    if min(most - length, length - least) >= margin:
        return length, False
    if least < length < most and not was_near_end:
        return length, True
    return (most - margin if most - length < length - least else least + margin), False
