"""A function of a shared weight and of rows has one gradient, however the rows are dealt out."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import P, lax

W, X = np.array([0.7, -1.3], np.float32), np.linspace(0.2, 1.7, 16, dtype=np.float32).reshape(8, 2)


def layer(w, x):
    return jnp.sin(w * x)


def with_rule(backward, forward=lambda w, x: (layer(w, x), (w, x)), function=layer):
    custom = sunsu.custom_vjp(function)
    custom.defvjp(forward, backward)
    return custom


def if_finite(dw, dx):
    return lax.cond(jnp.isfinite(dx).all(), lambda: (dw, dx), lambda: (0 * dw, 0 * dx))


def by_vjp(saved, cotangent):
    return sunsu.vjp(layer, *saved)[1](cotangent)


def by_hand(saved, cotangent):
    w, x = saved
    return (cotangent * jnp.cos(w * x) * x).sum(0), cotangent * jnp.cos(w * x) * w


def summed_by_hand(saved, cotangent):
    dw, dx = by_hand(saved, cotangent)
    return lax.psum(dw, tuple(sunsu.typeof(dw).vma)), dx


def two_results(w, x):
    def both(w, x):
        return w**2, layer(w, x)

    def backward(saved, cotangents):
        return if_finite(*sunsu.vjp(both, *saved)[1](cotangents))

    shared, rows = with_rule(backward, lambda w, x: (both(w, x), (w, x)), both)(w, x)
    return shared * rows


def closing_over_rows(w, x):
    def step(carry, scale):
        rows = x * scale
        rule = with_rule(
            lambda w, cotangent: by_hand((w, rows), cotangent)[:1],
            lambda w: (layer(w, rows), w),
            lambda w: layer(w, rows),
        )
        return carry + rule(w), None

    x = lax.stop_gradient(x)
    return lax.scan(step, jnp.zeros(x.shape), jnp.arange(2.0))[0]


smooth = sunsu.custom_jvp(layer)
smooth.defjvp(lambda primals, tangents: sunsu.jvp(layer, primals, tangents))
guarded = with_rule(lambda *args: if_finite(*by_vjp(*args)))


def rowwise(function):
    return sunsu.vmap(function, (None, 0))


def solved(w, x):
    def solve(matvec, b):
        return jnp.linalg.solve(sunsu.jacfwd(matvec)(b + 0 * x), b)

    return lax.custom_linear_solve(lambda v: (2 + x) * v + x[0] * v[::-1], w, solve, solve)


def root(w, x):
    def solve(f, y):
        return lax.fori_loop(0, 40, lambda _, y: y - f(y), y)

    def residual(y):
        return y - 0.3 * jnp.sin(y * x) - w

    return lax.custom_root(residual, jnp.zeros(2), solve, lambda g, y: y / g(jnp.ones(2)))


def slope_at(make):
    return lambda w, x: sunsu.grad(lambda d: layer(w + d, x).sum())(make(x))


def repeated(w):
    return lax.scan(lambda carry, _: (jnp.sin(carry), None), w, length=2)[0]


def called_back(w, x):
    result = sunsu.ShapeDtypeStruct(x.shape, x.dtype)
    return w * sunsu.pure_callback(np.exp, result, lax.stop_gradient(x))


def branch_of_row(w, x):
    return lax.cond(x[0] > 1, layer, lambda w, x: w * w, w, x)


def counted(w, x):
    steps = lax.while_loop(lambda n: n < lax.stop_gradient(x[0]) * 2, lambda n: n + 1, 0)
    return layer(w, x) * steps


def carried(w, x):
    def step(carry, _):
        return (layer(carry[1], x), carry[0] * w, carry[2] * w), carry[2]

    (first, second, third), ys = lax.scan(step, (w, w, w), length=3)
    return first + second * third + ys.sum(0)


def integrated(w, x):
    from sunsu.experimental.ode import odeint

    return odeint(lambda y, t: -y * x * w[0], w, jnp.array([0.0, 0.5]), rtol=1e-7, atol=1e-7)[1]


def iterated(solver):
    def solve(w, x):
        return solver(lambda v: (2 + x) * v + x[0] * v[::-1], w, tol=1e-7)[0]

    return rowwise(solve)


COMMON = {
    "guarded vjp": guarded,
    "guarded pullback": with_rule(
        lambda pull, cotangent: if_finite(*pull(cotangent)), lambda *xs: sunsu.vjp(layer, *xs)
    ),
    "guarded total": with_rule(lambda *args: if_finite(*summed_by_hand(*args))),
    "two results": two_results,
    "zeros_like": slope_at(jnp.zeros_like),
}
FURTHER = {
    "vjp": with_rule(by_vjp),
    "share": with_rule(by_hand),
    "total": with_rule(summed_by_hand),
    "closure": closing_over_rows,
    "custom_jvp": smooth,
    "guarded in jit": sunsu.jit(guarded),
    "guarded in vmap": rowwise(guarded),
    "guarded in checkpoint": sunsu.checkpoint(guarded),
    "guarded in scan": lambda w, x: lax.map(lambda row: guarded(w, row), x),
    "checkpoint": sunsu.checkpoint(lambda w, x: layer(w * w, x)),
    "cond": lambda w, x: lax.map(lambda row: branch_of_row(w, row), x),
    "cond in vmap": rowwise(branch_of_row),
    "shared cond": lambda w, x: lax.cond(w[0] > 0, layer, lambda w, x: w + 0 * x, w, x),
    "while": lambda w, x: lax.map(lambda row: counted(w, row), x),
    "scan": rowwise(carried),
    "full_like": slope_at(lambda x: jnp.full_like(x, 0.5, dtype="float32")),
    "lax.full_like": slope_at(lambda x: lax.full_like(x, 0.5)),
    "imag": slope_at(jnp.imag),
    "power": slope_at(lambda x: x**0),
    "zero gradient": slope_at(sunsu.grad(lambda x: 1.0)),
    "own tangent": rowwise(lambda w, x: sunsu.jvp(repeated, (w,), (x,))[1]),
    "own tangent, later": rowwise(lambda w, x: sunsu.linearize(repeated, w)[1](x)),
    "callback": called_back,
    "linear_solve": rowwise(solved),
    "root": rowwise(root),
    "odeint": rowwise(integrated),
    "cg": iterated(sunsu.scipy.sparse.linalg.cg),
    "bicgstab": iterated(sunsu.scipy.sparse.linalg.bicgstab),
    "gmres": iterated(sunsu.scipy.sparse.linalg.gmres),
    "indexing": lambda w, x: w[(x > 1).astype(int)] * x + w.at[(x[:, :1] < 0) * 1].get(),
}
CASES = [*COMMON, *(pytest.param(name, marks=pytest.mark.exhaustive) for name in FURTHER)]


def gradient(function):
    return sunsu.grad(lambda w, x: (function(w, x) ** 2).sum(), (0, 1))


def mapped(function, out_specs, **options):
    mesh = sunsu.make_mesh((2, 2), ("i", "j"))
    specs = {"in_specs": (P(), P(("i", "j"))), "out_specs": out_specs}
    return sunsu.shard_map(function, mesh=mesh, **specs, **options)


def layouts(function):
    rows = P(("i", "j"))

    def total(w, x):
        dw, dx = gradient(function)(w, x)
        return lax.psum(dw, ("i", "j")), dx

    inner = sunsu.shard_map(function, in_specs=(P(), P("j")), out_specs=P("j"), axis_names={"j"})
    outer = {"in_specs": (P(), P("i")), "out_specs": P("i"), "axis_names": {"i"}}
    mesh = sunsu.make_mesh((2, 2), ("i", "j"))
    by_pmap = sunsu.pmap(function, in_axes=(None, 0))
    return {
        "outside": gradient(mapped(function, rows)),
        "inside": mapped(gradient(function), (P(), rows)),
        "outside, unchecked": gradient(mapped(function, rows, check_vma=False)),
        "inside, unchecked": mapped(total, (P(), rows), check_vma=False),
        "nested": gradient(sunsu.shard_map(inner, mesh=mesh, **outer)),
        "pmap": gradient(lambda w, x: by_pmap(w, x.reshape(4, 2, 2))),
    }


@pytest.mark.parametrize("name", CASES)
def test_gradients_do_not_depend_on_the_devices(name):
    function = (COMMON | FURTHER)[name]
    ways = layouts(function)
    chosen = list(ways)[:2] if name in (*COMMON, "odeint", "gmres") else ways  # For their cost.
    found = sunsu.jit(lambda w, x: {way: ways[way](w, x) for way in chosen})(W, X)
    expected = sunsu.jit(gradient(function))(W, X)
    for way, gradients in found.items():
        for actual, wanted in zip(gradients, expected):
            np.testing.assert_allclose(actual, wanted, rtol=2e-4, atol=1e-5, err_msg=way)


def test_a_device_whose_cotangents_are_not_finite_drops_only_its_own_share():
    x = X.copy()
    x[0, 0] = np.nan
    found = sunsu.grad(lambda w: mapped(guarded, P(("i", "j")))(w, x).sum())(W)
    assert np.isnan(found[0])  # Zero times NaN, as the rule says.
    np.testing.assert_allclose(found[1], (np.cos(W * X) * X)[2:, 1].sum(), rtol=1e-5)


@pytest.mark.exhaustive
def test_each_device_minimises_its_own_function_from_a_shared_start():
    from sunsu.scipy.optimize import minimize

    def best(w, x):
        return minimize(lambda y: ((y - x[0]) ** 2).sum(), w, method="BFGS").x[None]

    np.testing.assert_allclose(mapped(best, P(("i", "j")))(W, X), X[::2], rtol=1e-4)


def test_the_gradient_of_an_integer_leaves_a_map_as_a_numpy_array():
    slope = sunsu.grad(lambda w, n: (w * n).sum(), 1, allow_int=True)
    found = mapped(slope, P(("i", "j")))(W, X.astype(np.int32))
    assert (type(found), found.shape, found.dtype) == (np.ndarray, X.shape, sunsu.dtypes.float0)


def test_a_rule_whose_cotangent_is_shared_sees_the_total():
    clipped = with_rule(lambda *args: tuple(jnp.clip(each, -1, 1) for each in by_vjp(*args)))
    found = sunsu.grad(lambda w: mapped(clipped, P(("i", "j")))(w, X).sum())(W)
    np.testing.assert_allclose(found, np.clip((np.cos(W * X) * X).sum(0), -1, 1), rtol=1e-5)
