"""The library's exceptions. Each also derives from the built-in that fits."""


class GradArrayError(Exception):
    """Base of every error that gradarray raises on purpose."""


class InvalidArgumentError(GradArrayError, ValueError):
    """An argument is unusable, for a reason that has no class of its own."""


class InvalidDTypeError(GradArrayError, TypeError):
    """The work dtype is not float32 or float64."""


class InvalidScalarError(GradArrayError, ValueError):
    """A multiplier, divisor or hyperparameter is out of range."""


class QuantizedGradientError(GradArrayError, TypeError):
    """A gradient is quantized or of an integer dtype."""


class ParameterMismatchError(GradArrayError, ValueError):
    """A gradient's shape, library or device is not its parameter's."""


class UnknownParametersError(GradArrayError, KeyError, ValueError):
    """A name was given that the parameters lack."""

    def __str__(self) -> str:
        # KeyError would print the message in quotes.
        return Exception.__str__(self)


class RowIndexError(GradArrayError, IndexError):
    """A row index is outside its table."""


class NotDifferentiableError(GradArrayError, NotImplementedError):
    """An operation on a traced array has no derivative rule, or would drop the gradient."""


class GradientMismatchError(GradArrayError, AssertionError):
    """`check_grads` found a derivative that finite differences do not bear out."""


class TapeConsumedError(GradArrayError, RuntimeError):
    """A recording was used after its backward pass had released it."""


class ImpureFunctionError(GradArrayError, RuntimeError):
    """A jitted function's result depends on random numbers or other state that it changes."""


class CheckpointError(GradArrayError, ValueError):
    """A checkpoint or state dictionary is damaged, too new, or made for something else."""


class ValidationError(GradArrayError, ValueError):
    """A gradient message, or a batch about to become one, breaks the wire format's rules.

    Attributes:
        path: Where the fault is, such as "session_id" or "gradients[2].gradients[7]".
        kind: "non_finite", "limit_exceeded", "duplicate_identifier", "malformed" or
            "unsupported_version".
        actual: The size, value, identifier or version that came, or None.
        limit: The most that is allowed, or None.
    """

    def __init__(
        self,
        message: str,
        path: str = "message",
        kind: str = "malformed",
        actual: int | float | str | None = None,
        limit: int | None = None,
    ) -> None:
        super().__init__(message)
        self.path, self.kind, self.actual, self.limit = path, kind, actual, limit
