"""The rectifier and softmax in the array's own library."""

from ..._arrays import Array, library_of


class PortableActivations:
    def relu(self, x: Array) -> Array:
        return library_of(x).relu(x)

    def where_nonzero(self, x: Array, y: Array) -> Array:
        return library_of(x).masked(x, y != 0)

    def exponentials(self, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
        library = library_of(x)
        peak = library.sum(x, axes, True) if 0 in x.shape else library.shift(x, axes)
        weights = library.exp_of_temporary(library.subtract(x, peak))
        return weights, library.sum(weights, axes, True), peak

    def cross_entropy(self, scores: Array, labels: object) -> tuple[float, Array] | None:
        return None
