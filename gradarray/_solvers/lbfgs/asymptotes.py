"""Two kinds of run that never arrive, recognised from the loss and the size of x alone.

At a singular minimum of 0, the loss falls like a power of the iteration count, and every
iteration gains a fair share of what is left. On an asymptote, x grows without limit while the
loss levels off, until rounding stops the run at an arbitrary point.
"""

import itertools
import math

# A power law is tested on windows of iterations that end at these shares of the run.
_WINDOW_ENDS = [2 ** (-k / 2) for k in range(9)]
_SHORTEST_RUN = 256
# After this many iterations, half as many digits of the loss will do.
_LONG_RUN = 1000
# The loss has levelled off when it changes by less than this share of itself and of its decrease.
_LEVEL = 1e-3


class Trajectory:
    """The loss at each iteration, and the last time that the largest entry of x doubled."""

    def __init__(self, loss: float, x_norm: float) -> None:
        self.losses = [loss]
        self._doubled_at, self._doubled_to = 0, x_norm
        self._loss_before_doubling = math.inf

    def record(self, loss: float, x_norm: float) -> None:
        self.losses.append(loss)
        if x_norm > 2 * self._doubled_to:
            self._loss_before_doubling = self.losses[self._doubled_at]
            self._doubled_at, self._doubled_to = len(self.losses) - 1, x_norm

    def decays_to_zero(self, eps: float) -> bool:
        """Whether the loss is negligible beside the first, and falls like a power of the iteration.

        The first condition is not enough, since a start on a steep wall makes any loss look small.
        """
        losses, now = self.losses, len(self.losses) - 1
        if now < _SHORTEST_RUN:
            return False
        if not 0 < losses[now] <= (eps**2 if now < _LONG_RUN else eps) * losses[0]:
            return False
        logs = [math.log(losses[round(now * share)]) for share in _WINDOW_ENDS]
        decreases = [earlier - later for later, earlier in itertools.pairwise(logs)]
        # Under a power law each doubling of the iterations lowers the logarithm by the same amount.
        # Under linear convergence the last of four gains 8 times as much as the first.
        doublings = [sum(decreases[k : k + 2]) for k in range(0, len(decreases), 2)]
        is_steady = min(doublings) >= max(math.log(4), max(doublings) / 3)
        is_steady = is_steady and min(decreases) >= max(decreases) / 10
        return is_steady and self._doubled_at < now // 4

    def is_level_with(self, loss: float) -> bool:
        """Whether `loss` is at most a little above the last."""
        first, last = self.losses[0], self.losses[-1]
        return loss - last < _LEVEL * min(abs(last), first - last)

    def may_diverge(self, x_norm: float) -> bool:
        """Whether the last doubling of x gained almost nothing, and has not been undone."""
        return x_norm > self._doubled_to / 2 and self.is_level_with(self._loss_before_doubling)
