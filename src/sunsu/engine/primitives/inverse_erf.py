"""The approximation of the inverse error function on which normal samples depend.

It is from M. Giles, "Approximating the erfinv function", GPU Computing Gems Jade Edition, 2011.
With `w = -log1p(-x^2)`, the result is `x` times a polynomial in `w`, or in the tails in `sqrt(w)`.
A more accurate function would change JAX's random streams, by up to 91 ulp in float32.
"""

import math
from typing import NamedTuple

import numpy as np


class Piece(NamedTuple):
    """The polynomial for `w` below `limit`, constant term first, in the distance from `centre`."""

    limit: float
    centre: float
    coefficients: tuple[float, ...]


# fmt: off
SINGLE_PIECES = (
    Piece(5, 2.5, (
        1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087,
        -4.39150654e-06, -3.5233877e-06, 3.43273939e-07, 2.81022636e-08,
    )),
    Piece(math.inf, 3, (
        2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773,
        -0.00367342844, 0.00134934322, 0.000100950558, -0.000200214257,
    )),
)
DOUBLE_PIECES = (
    Piece(6.25, 3.125, (
        1.6536545626831027, 0.24015818242558962, -0.006033670871430149,
        -0.000740702534166267, 0.00018673420803405714, -1.3882523362786469e-05,
        -1.3654692000834679e-06, 4.2347877827932404e-07, -2.9070369957882005e-08,
        -4.112633980346984e-09, 1.0512122733215323e-09, -5.415412054294628e-11,
        -1.2975133253453532e-11, 2.6335093153082323e-12, -8.151934197605472e-14,
        -4.054566272975207e-14, 6.637638134358324e-15, 2.0972767875968562e-17,
        -1.333171662854621e-16, 1.1157877678025181e-17, 1.28584807152564e-18,
        -1.6850591381820166e-19, -3.64441206401782e-21,
    )),
    Piece(16, 3.25, (
        3.0838856104922208, 1.0052589676941592, 0.005370914553590064,
        -0.003751208507569241, 0.002491442096107851, -0.0016882755560235047,
        0.0009532893797373805, -0.0003550375203628475, 2.4031110387097894e-05,
        6.828485145957318e-05, -4.7318229009055734e-05, 1.2475304481671779e-05,
        2.9234449089955446e-06, -4.013867526981546e-06, 1.5027403968909828e-06,
        1.8239629214389228e-08, -2.7517406297064545e-07, 9.075656193888539e-08,
        2.2137376921775787e-09,
    )),
    Piece(math.inf, 5, (
        4.849906401408584, 1.0103004648645344, -0.00013871931833623122,
        -0.00021503011930044477, 7.599527703001776e-05, -1.968177810553167e-05,
        4.526062597223154e-06, -9.9298272942317e-07, 2.2900482228026655e-07,
        -6.771199775845234e-08, 2.914795345090108e-08, -1.496002662714924e-08,
        7.61570120807834e-09, -3.789465440126737e-09, 1.5076572693500548e-09,
        -2.555641816996525e-10, -2.7109920616438573e-11,
    )),
)
# fmt: on


def erf_inv_values(x: np.ndarray) -> np.ndarray:
    """The eager rule, for float32 and float64."""
    central, *outer = SINGLE_PIECES if x.dtype == np.float32 else DOUBLE_PIECES
    w = -np.log1p(-x * x)
    result = _horner(w - central.centre, central.coefficients)
    in_tails = w >= central.limit
    if in_tails.any():
        tails = np.full_like(w, np.inf)
        for piece in reversed(outer):
            value = _horner(np.sqrt(w) - piece.centre, piece.coefficients)
            tails = np.where(w < piece.limit, value, tails)
        result = np.where(in_tails, tails, result)
    return x * result


def _horner(t: np.ndarray, coefficients: tuple[float, ...]) -> np.ndarray:
    # Rounding float32 only after each sum imitates a fused multiply-add.
    wide, total = t.astype(np.float64), np.zeros_like(t)
    for coefficient in reversed(coefficients):
        total = (total * wide + t.dtype.type(coefficient)).astype(t.dtype)
    return total
