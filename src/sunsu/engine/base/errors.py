"""The exceptions and warnings that Sunsu raises, under JAX's names where JAX has one."""


class JAXTypeError(TypeError):
    """A value of the wrong kind reached a transformation."""


class JAXIndexError(IndexError):
    """An index cannot be used under a transformation."""


class ConcretizationTypeError(JAXTypeError):
    """Python needed the value of an array that is only being traced."""


class TracerBoolConversionError(ConcretizationTypeError):
    """A traced value decided a Python `if`, `while`, `and` or `or`."""


class TracerArrayConversionError(JAXTypeError):
    """A traced value was handed to NumPy."""


class TracerIntegerConversionError(JAXTypeError):
    """A traced value was used where Python wants an integer, such as a list index."""


class NonConcreteBooleanIndexError(JAXIndexError):
    """A traced mask was used as an index, so the result's shape is unknown."""


class UnexpectedTracerError(JAXTypeError):
    """A traced value was used after the transformation that made it had ended."""


class KeyReuseError(JAXTypeError):
    """A random key was consumed twice."""


class TypePromotionError(ValueError):
    """Two dtypes have no common type under the promotion rules in force."""


class ShardingTypeError(Exception):
    """The shardings of an operation's operands do not decide that of its result."""


class JaxRuntimeError(RuntimeError):
    """Compiled code stopped, usually because a callback raised."""


class JaxprTypeError(TypeError):
    """A program that a library built is not well formed."""


class InconclusiveDimensionOperation(Exception):
    """The answer depends on the value of a symbolic dimension."""


class CheckpointError(ValueError):
    """A checkpoint is damaged, too new, or does not match the tree that it should fill."""
