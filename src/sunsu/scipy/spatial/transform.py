"""Rotations in three dimensions, held as unit quaternions with the scalar part last."""

import math
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike, DTypeLike
from sunsu.numpy.operands import inexact

__all__ = ["Rotation", "Slerp"]


def _shaped(name: str, value: ArrayLike, *core: int) -> Array:
    x = inexact(name, value)
    if x.shape[x.ndim - len(core) :] != core:
        raise ValueError(f"{name} needs a shape that ends in {core}, not {x.shape}.")
    return x


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(-1, keepdims=True)


def _unit(x: Array) -> Array:
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


def _axes(seq: str) -> list[int]:
    """The axes of a sequence of turns, such as "xyz" (fixed axes) or "XYZ" (moving ones)."""
    one_case = set(seq) <= set("xyz") or set(seq) <= set("XYZ")
    if not one_case or not 1 <= len(seq) <= 3 or any(a == b for a, b in zip(seq, seq[1:])):
        raise ValueError(f"{seq!r} is not 1 to 3 of 'xyz', or of 'XYZ', with no letter doubled.")
    return ["xyz".index(letter) for letter in seq.lower()]


class Rotation(NamedTuple):
    """One rotation, or a stack of them. `a * b` turns by `b` and then by `a`."""

    quat: Array

    @classmethod
    def identity(cls, num: int | None = None, dtype: DTypeLike = float) -> "Rotation":
        """The rotation that does nothing, or a stack of `num` of them."""
        quat = jnp.array([0, 0, 0, 1], dtype)
        return cls(quat if num is None else jnp.broadcast_to(quat, (num, 4)))

    @classmethod
    def random(cls, random_key: Array, num: int | None = None) -> NoReturn:
        """Not supported, as in JAX."""
        raise NotImplementedError("For uniform rotations, pass normal numbers to from_quat.")

    @classmethod
    def concatenate(cls, rotations: Sequence["Rotation"]) -> "Rotation":
        """Join stacks of rotations."""
        return cls(jnp.concatenate([jnp.atleast_2d(each.quat) for each in rotations]))

    @classmethod
    def from_quat(cls, quat: ArrayLike) -> "Rotation":
        """From quaternions `(x, y, z, w)`, which are normalised."""
        return cls(_unit(_shaped("from_quat", quat, 4)))

    @classmethod
    def from_rotvec(cls, rotvec: ArrayLike, degrees: bool = False) -> "Rotation":
        """From vectors along the axis, as long as the angle."""
        vector = _shaped("from_rotvec", rotvec, 3)
        vector = jnp.deg2rad(vector) if degrees else vector
        square = _dot(vector, vector)
        small = square < 1e-6  # There the series is exact, and can be differentiated.
        angle = jnp.sqrt(jnp.where(small, 1, square))
        scale = jnp.where(small, 0.5 - square / 48 + square**2 / 3840, jnp.sin(angle / 2) / angle)
        w = jnp.where(small, 1 - square / 8 + square**2 / 384, jnp.cos(angle / 2))
        return cls(jnp.concatenate([scale * vector, w], -1))

    @classmethod
    def from_mrp(cls, mrp: ArrayLike) -> "Rotation":
        """From modified Rodrigues parameters: vectors along the axis, of length tan(angle / 4)."""
        vector = _shaped("from_mrp", mrp, 3)
        square = _dot(vector, vector)
        return cls(jnp.concatenate([2 * vector, 1 - square], -1) / (1 + square))

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> "Rotation":
        """From rotation matrices. Markley, "Unit quaternion from rotation matrix" (2008)."""
        m = _shaped("from_matrix", matrix, 3, 3)
        trace = jnp.linalg.trace(m)[..., None]
        axis = jnp.stack([m[..., k - 1, k - 2] - m[..., k - 2, k - 1] for k in range(3)], -1)
        symmetric = m + m.mT + jnp.where(jnp.eye(3, dtype=bool), 1 - trace[..., None], 0)
        last = jnp.concatenate([axis, 1 + trace], -1)[..., None, :]
        # Every row is a multiple of the quaternion, and the largest is the most accurate.
        rows = jnp.concatenate([jnp.concatenate([symmetric, axis[..., None]], -1), last], -2)
        best = jnp.argmax(jnp.linalg.diagonal(rows), -1)
        return cls(_unit(jnp.take_along_axis(rows, best[..., None, None], -2)[..., 0, :]))

    @classmethod
    def from_euler(cls, seq: str, angles: ArrayLike, degrees: bool = False) -> "Rotation":
        """From turns about fixed axes (lower case, "xyz") or moving ones (upper case)."""
        axes = _axes(seq)
        turns = _shaped("from_euler", jnp.atleast_1d(inexact("from_euler", angles)), len(axes))
        halves = (jnp.deg2rad(turns) if degrees else turns) / 2
        result = None
        for axis, half in zip(axes, jnp.unstack(halves, axis=-1)):
            parts = [jnp.sin(half) if k == axis else jnp.zeros_like(half) for k in range(3)]
            turn = cls(jnp.stack([*parts, jnp.cos(half)], -1))
            result = turn if result is None else result * turn if seq.isupper() else turn * result
        assert result is not None
        return result

    @property
    def single(self) -> bool:
        """Whether this is one rotation, rather than a stack."""
        return self.quat.ndim == 1

    def __len__(self) -> int:
        if self.single:
            raise TypeError("A single rotation has no length.")
        return len(self.quat)

    def __getitem__(self, index: object) -> "Rotation":  # type: ignore[override]
        if self.single:
            raise TypeError("A single rotation cannot be indexed.")
        return Rotation(self.quat[index])

    def __mul__(self, other: "Rotation") -> "Rotation":  # type: ignore[override]
        p, q = jnp.broadcast_arrays(self.quat, other.quat)
        (u, s), (v, t) = (jnp.split(each, [3], -1) for each in (p, q))
        product = jnp.concatenate([s * v + t * u + jnp.cross(u, v), s * t - _dot(u, v)], -1)
        return Rotation(_unit(product))

    def inv(self) -> "Rotation":
        """The opposite rotation."""
        return Rotation(jnp.concatenate([-self.quat[..., :3], self.quat[..., 3:]], -1))

    def apply(self, vectors: ArrayLike, inverse: bool = False) -> Array:
        """Rotate vectors, or with `inverse` rotate them back."""
        matrix = self.as_matrix()
        column = _shaped("apply", vectors, 3)[..., None]
        return ((matrix.mT if inverse else matrix) @ column)[..., 0]

    def magnitude(self) -> Array:
        """The angle turned, from 0 to pi."""
        sine = jnp.linalg.norm(self.quat[..., :3], axis=-1)
        return 2 * jnp.arctan2(sine, jnp.abs(self.quat[..., 3]))

    def mean(self, weights: ArrayLike | None = None) -> "Rotation":
        """The rotation whose matrix is closest, in weighted least squares, to the stack's."""
        weights = jnp.ones(len(self)) if weights is None else jnp.asarray(weights)
        if weights.shape != (len(self),):
            raise ValueError(f"mean needs {len(self)} weights, not shape {weights.shape}.")
        scatter = (weights[:, None].astype(self.quat.dtype) * self.quat).T @ self.quat
        return Rotation(jnp.linalg.eigh(scatter).eigenvectors[:, -1])

    def as_quat(self, canonical: bool = False, scalar_first: bool = False) -> Array:
        """As quaternions. The `canonical` one has its first nonzero of w, x, y, z positive."""
        quat = self.quat
        if canonical:
            ordered = jnp.roll(quat, 1, -1)
            leading = jnp.take_along_axis(ordered, jnp.argmax(ordered != 0, -1, keepdims=True), -1)
            quat = jnp.where(leading < 0, -quat, quat)
        return jnp.roll(quat, 1, -1) if scalar_first else quat

    def as_matrix(self) -> Array:
        """As 3 x 3 matrices."""
        x, y, z, w = jnp.unstack(self.quat, axis=-1)
        entries = [
            [x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)],
            [2 * (x * y + z * w), y * y - x * x - z * z + w * w, 2 * (y * z - x * w)],
            [2 * (x * z - y * w), 2 * (y * z + x * w), z * z - x * x - y * y + w * w],
        ]
        return jnp.stack([jnp.stack(row, -1) for row in entries], -2)

    def _shorter_way(self) -> list[Array]:
        """The vector and the scalar part of the quaternion that turns by at most pi."""
        return jnp.split(jnp.where(self.quat[..., 3:] < 0, -self.quat, self.quat), [3], -1)

    def as_mrp(self) -> Array:
        """As modified Rodrigues parameters."""
        vector, w = self._shorter_way()
        return vector / (1 + w)

    def as_rotvec(self, degrees: bool = False) -> Array:
        """As vectors along the axis, as long as the angle."""
        vector, w = self._shorter_way()
        square = _dot(vector, vector)
        small = square < 1e-6
        sine = jnp.sqrt(jnp.where(small, 1, square))
        series = 2 + square / 3 + 3 * square**2 / 20
        result = vector * jnp.where(small, series, 2 * jnp.arctan2(sine, w) / sine)
        return jnp.rad2deg(result) if degrees else result

    def as_euler(self, seq: str, degrees: bool = False) -> Array:
        """As three angles about the axes of `seq`. In gimbal lock the third is zero.

        Bernardes and Viollet, "Quaternion to Euler angles conversion" (2022).
        """
        if len(seq) != 3:
            raise ValueError(f"as_euler needs three axes, not {seq!r}.")
        i, j, last = _axes(seq)[:: -1 if seq.isupper() else 1]
        k, handed = 3 - i - j, 1 if (j - i) % 3 == 1 else -1
        parts = jnp.unstack(self.quat, axis=-1)
        a, b, c, d = parts[3], parts[i], parts[j], parts[k] * handed
        if i != last:
            a, b, c, d = a - c, b + d, c + a, d - b
        middle = 2 * jnp.arctan2(jnp.hypot(c, d), jnp.hypot(a, b))
        total, gap = jnp.arctan2(b, a), jnp.arctan2(d, c)
        way = -1 if seq.isupper() else 1
        gap = jnp.where(middle <= 1e-7, -way * total, gap)
        total = jnp.where(middle >= math.pi - 1e-7, -way * gap, total)
        angles = [total - gap, middle, total + gap]
        if i != last:
            angles[1:] = middle - math.pi / 2, angles[2] * handed
        result = jnp.stack(angles[::way], -1)
        wrapped = (result + math.pi) % (2 * math.pi) - math.pi  # Which rounds small angles away.
        result = jnp.where(jnp.abs(result) < math.pi, result, wrapped)
        return jnp.rad2deg(result) if degrees else result


class Slerp(NamedTuple):
    """Interpolation between rotations, at a steady rate about one axis. `init` makes one."""

    times: Array
    timedelta: Array
    rotations: Rotation
    rotvecs: Array

    @classmethod
    def init(cls, times: ArrayLike, rotations: Rotation) -> "Slerp":
        """Pass through `rotations` at these ascending `times`."""
        if not isinstance(rotations, Rotation):
            raise TypeError(f"Slerp needs a Rotation, not {type(rotations).__name__}.")
        times = jnp.asarray(times, rotations.quat.dtype)
        if rotations.single or len(rotations) < 2 or times.shape != (len(rotations),):
            raise ValueError("Slerp needs two or more rotations, and a time for each.")
        starts, ends = Rotation(rotations.quat[:-1]), Rotation(rotations.quat[1:])
        return cls(times, jnp.diff(times), starts, (starts.inv() * ends).as_rotvec())

    def __call__(self, times: ArrayLike) -> Rotation:
        """The rotations at these times."""
        times = jnp.asarray(times, self.times.dtype)
        stage = jnp.clip(jnp.searchsorted(self.times, times) - 1, 0, len(self.timedelta) - 1)
        share = (times - self.times[stage]) / self.timedelta[stage]
        turn = Rotation.from_rotvec(self.rotvecs[stage] * share[..., None])
        return Rotation(self.rotations.quat[stage]) * turn
