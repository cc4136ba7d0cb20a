"""Places for buffers in one block of memory. Those whose lives do not overlap share a place."""

import bisect


class Arena:
    """A first-fit allocator. `size` is the most that has been in use."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, size: int, alignment: int) -> int:
        for number, (low, high) in enumerate(self._gaps):
            start = aligned(low, alignment)
            if start + size <= high or high == self.size:
                rest = (low, start), (start + size, high)
                self._gaps[number : number + 1] = [gap for gap in rest if gap[0] < gap[1]]
                break
        else:
            start = aligned(self.size, alignment)
            if start > self.size:
                self.give_back(self.size, start - self.size)
        self.size = max(self.size, start + size)
        return start

    def give_back(self, low: int, size: int) -> None:
        gaps, high = self._gaps, low + size
        first = last = bisect.bisect(gaps, (low, high))
        if last < len(gaps) and gaps[last][0] == high:
            high, last = gaps[last][1], last + 1
        if first and gaps[first - 1][1] == low:
            low, first = gaps[first - 1][0], first - 1
        gaps[first:last] = [(low, high)]


def aligned(size: int, alignment: int = 64) -> int:
    return -(-size // alignment) * alignment
