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


class TapeConsumedError(GradArrayError, RuntimeError):
    """A recording was used after its backward pass had released it."""


class CheckpointError(GradArrayError, ValueError):
    """A checkpoint or state dictionary is damaged, too new, or made for something else."""
