"""The exceptions that Sunsu raises, under JAX's names where JAX has one."""

from sunsu.engine.base.errors import (
    CheckpointError,
    ConcretizationTypeError,
    InconclusiveDimensionOperation,
    JAXIndexError,
    JaxprTypeError,
    JaxRuntimeError,
    JAXTypeError,
    KeyReuseError,
    NonConcreteBooleanIndexError,
    TracerArrayConversionError,
    TracerBoolConversionError,
    TracerIntegerConversionError,
    TypePromotionError,
    UnexpectedTracerError,
)

__all__ = [
    "CheckpointError", "ConcretizationTypeError", "JAXIndexError", "JAXTypeError",
    "JaxRuntimeError", "KeyReuseError", "NonConcreteBooleanIndexError",
    "TracerArrayConversionError", "TracerBoolConversionError", "TracerIntegerConversionError",
    "InconclusiveDimensionOperation", "JaxprTypeError", "TypePromotionError",
    "UnexpectedTracerError",
]  # fmt: skip
