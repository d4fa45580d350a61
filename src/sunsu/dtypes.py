"""Element types, and how they promote. Pickles of release 0.1 look for `key_dtype` here."""

from sunsu.engine.base.dtypes import (
    ExtendedDType,
    TypePromotionError,
    bfloat16,
    canonicalize_dtype,
    extended,
    finfo,
    float0,
    iinfo,
    issubdtype,
    itemsize_bits,
    key_dtype,
    prng_key,
    promote_types,
    result_type,
    scalar_type_of,
)

__all__ = [
    "TypePromotionError", "bfloat16", "canonicalize_dtype", "extended", "finfo", "float0", "iinfo",
    "issubdtype", "key_dtype", "prng_key", "promote_types", "result_type", "scalar_type_of",
    "ExtendedDType", "itemsize_bits",
]  # fmt: skip
