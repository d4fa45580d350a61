"""Every function of `optim` against Optax: values, types and state layouts."""

import inspect
import re
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from oracle import assert_same

import sunsu
from sunsu import optim

generator = np.random.default_rng(0)


def normal(*shape):
    return generator.normal(size=shape).astype(np.float32)


def like_params():
    return {"w": normal(2, 3), "rest": {"b": normal(3), "absent": None}}


PARAMS = like_params()
GRADIENTS = [like_params() for _ in range(6)]
POISONED = [
    jax.tree.map(lambda x: x * np.nan, PARAMS) if i in (1, 2) else each
    for i, each in enumerate(GRADIENTS)
]
MASK = {"w": True, "rest": False}
LOGITS, TARGETS = 3 * normal(4, 5), normal(4, 5)
CHANCES = np.exp(TARGETS) / np.exp(TARGETS).sum(-1, keepdims=True)
LABELS = np.array([0, 4, 2, 2])
KEPT = (normal(4, 5) > 0) | (np.arange(5) == LABELS[:, None])


def sample(cases, default_count):
    """The first few cases run by default."""
    return [
        pytest.param(each, id=f"{i}", marks=() if i < default_count else pytest.mark.exhaustive)
        for i, each in enumerate(cases)
    ]


def decay(o):
    return o.linear_schedule(0.1, 0.01, 4)


OPTIMIZERS = [
    lambda o: o.chain(o.clip_by_global_norm(2.5), o.adamw(decay(o), mask=MASK)),
    lambda o: o.MultiSteps(o.sgd(0.1, 0.9), 2),
    lambda o: o.inject_hyperparams(o.adam)(decay(o)),
    lambda o: o.sgd(0.1),
    lambda o: o.sgd(0.1, 0.9, True, "bfloat16"),
    lambda o: o.adam(0.1, eps_root=1e-3, mu_dtype="bfloat16"),
    lambda o: o.adamw(0.1, weight_decay=decay(o), mask=lambda params: MASK),
    lambda o: o.nadam(0.1),
    lambda o: o.nadamw(0.1),
    lambda o: o.adagrad(0.1),
    lambda o: o.rmsprop(0.1),
    lambda o: o.rmsprop(0.1, centered=True, momentum=0.9, initial_scale=1.0),
    lambda o: o.rmsprop(0.1, bias_correction=True, eps_in_sqrt=False),
    lambda o: o.lamb(0.1, weight_decay=0.1),
    lambda o: o.lion(0.1),
    lambda o: o.chain(o.scale_by_adam(), o.scale_by_lion(), o.scale_by_rss(), o.scale_by_rms()),
    lambda o: o.scale_by_stddev(eps=0.1, bias_correction=True),
    lambda o: o.chain(o.trace(0.5), o.ema(0.9), o.ema(0.5, False), o.scale_by_trust_ratio(2.0)),
    lambda o: o.chain(o.scale(2.0), o.scale_by_schedule(decay(o)), o.add_decayed_weights(0.1)),
    lambda o: o.chain(o.scale_by_learning_rate(), o.scale_by_learning_rate(2, flip_sign=False)),
    lambda o: o.named_chain(("z", o.clip(1.0)), ("a", o.clip_by_block_rms(0.7))),
    lambda o: o.chain(o.identity(), o.freeze(MASK), o.stateless(lambda updates, params: updates)),
    lambda o: o.with_extra_args_support(o.stateless_with_tree_map(lambda x, param: x * param)),
    lambda o: o.masked(o.adam(0.1), MASK),
    lambda o: o.partition({"a": o.adam(0.1), "b": o.set_to_zero()}, {"w": "a", "rest": "b"}),
    lambda o: o.multi_transform({0: o.sgd(1.0), 1: o.lion(0.1)}, lambda p: {"w": 1, "rest": 0}),
    lambda o: o.MultiSteps(o.adam(0.1), lambda step: step + 1, False).gradient_transformation(),
    lambda o: o.MultiSteps(
        o.sgd(0.1), 2, should_skip_update_fn=lambda *a: o.skip_large_updates(*a, 8.0)
    ),
    lambda o: o.inject_hyperparams(o.sgd, static_args="momentum")(0.1, momentum=0.9),
    lambda o: o.adabelief(0.1),
    lambda o: o.adabelief(0.1, weight_decay=0.1, weight_decay_mask=MASK, nesterov=True),
    lambda o: o.chain(o.adamax(0.1), o.adamaxw(0.1, weight_decay=0.1), o.scale_by_adamax()),
    lambda o: o.yogi(0.1, b2=0.5),
    lambda o: o.chain(o.scale_by_yogi(b2=0.9), o.scale_by_belief(b2=0.9)),
    lambda o: o.chain(o.radam(0.1, b2=0.9, threshold=4.5), o.scale_by_radam(b2=0.8, nesterov=True)),
    lambda o: o.chain(o.amsgrad(0.1, b2=0.5), o.scale_by_amsgrad(bias_correction_nu=False)),
    lambda o: o.chain(o.adadelta(2.0, weight_decay=0.1), o.scale_by_adadelta()),
    lambda o: o.chain(o.scale_by_sign(), o.sign_sgd(0.1), o.keep_params_nonnegative()),
    lambda o: o.lars(0.1, 0.1, trust_coefficient=0.5, trust_ratio_mask=MASK),
    lambda o: o.chain(o.centralize(), o.adaptive_grad_clip(0.5), o.apply_every(3)),
    lambda o: o.selective_transform(o.adam(0.1), freeze_mask=MASK),
    lambda o: o.chain(
        o.scale_by_lion(mode="smooth", smooth_beta=3.0), o.scale_by_lion(mode="refined")
    ),
]
ROBUST_OPTIMIZERS = [
    lambda o: o.apply_if_finite(o.adam(0.1), 3),
    lambda o: o.apply_if_finite(o.adam(0.1), 1),
    lambda o: o.MultiSteps(o.adam(0.1), 2, should_skip_update_fn=o.skip_not_finite),
    lambda o: o.zero_nans(),
]


def layout(library, value):
    """The paths to the leaves and the names of the classes on the way, with the leaves."""
    leaves, structure = library.tree.flatten(value)
    return str(structure), leaves


def check(function, tolerance=2e-5):
    """Compare `function(library, optimizers, wrap)` with Optax's, eagerly and compiled."""
    structure, expected = layout(jax, function(jax, optax, lambda f: f))
    for wrap in (lambda f: f, sunsu.jit):
        actual = layout(sunsu, function(sunsu, optim, wrap))
        assert actual[0] == structure
        for ours, theirs in zip(actual[1], expected):
            ours, theirs = sunsu.numpy.asarray(ours), jax.numpy.asarray(theirs)
            assert_same(ours, theirs, 1e-2 if theirs.dtype.itemsize == 2 else tolerance)


def train(make, gradients):
    def run(library, o, wrap):
        optimizer = make(o)
        params = library.tree.map(library.numpy.asarray, PARAMS)
        history = [(params, optimizer.init(params))]

        @wrap
        def step(params, state, gradient):
            updates, state = optimizer.update(gradient, state, params)
            return o.apply_updates(params, updates), state

        for gradient in gradients:
            history.append(step(*history[-1], library.tree.map(library.numpy.asarray, gradient)))
        return history

    return run


@pytest.mark.parametrize("make", sample(OPTIMIZERS, 3))
def test_optimizer(make):
    # A bfloat16 state rounds at each step, and compiled code may round it the other way.
    narrow = "bfloat16" in make.__code__.co_consts
    check(train(make, GRADIENTS), 2e-3 if narrow else 2e-5)


@pytest.mark.parametrize("make", sample(ROBUST_OPTIMIZERS, 0))
def test_optimizer_on_bad_gradients(make):
    check(train(make, POISONED))


CYCLE = {"init_value": 0.1, "peak_value": 1.0, "warmup_steps": 2, "decay_steps": 6}
SCHEDULES = [
    lambda o: o.warmup_cosine_decay_schedule(0.0, 1.0, 3, 10, 0.1),
    lambda o: o.constant_schedule(0.5),
    lambda o: o.linear_schedule(1.0, 0.1, 5, 2),
    lambda o: o.polynomial_schedule(1.0, 0.1, 2, 8),
    lambda o: o.polynomial_schedule(1.0, 0.1, 2, 0),
    lambda o: o.exponential_decay(1.0, 3, 0.5, 2, True, 0.2),
    lambda o: o.exponential_decay(1.0, 3, 1.5, end_value=3.0),
    lambda o: o.cosine_decay_schedule(1.0, 8, 0.1, 2.0),
    lambda o: o.join_schedules([o.constant_schedule(1.0), decay(o)], [3]),
    lambda o: o.piecewise_constant_schedule(1.0, {6: 0.5, 3: 0.1}),
    lambda o: o.piecewise_interpolate_schedule("linear", 1.0, {3: 2.0, 8: 0.1}),
    lambda o: o.linear_onecycle_schedule(10, 1.0),
    lambda o: o.cosine_onecycle_schedule(10, 1.0),
    lambda o: o.warmup_constant_schedule(0.0, 1.0, 4),
    lambda o: o.warmup_exponential_decay_schedule(0.0, 1.0, 3, 2, 0.5),
    lambda o: o.sgdr_schedule([CYCLE, CYCLE]),
]


@pytest.mark.parametrize("make", sample(SCHEDULES, 1))
def test_schedule(make):
    def run(library, o, wrap):
        schedule = wrap(make(o))
        return [schedule(library.numpy.asarray(count, "int32")) for count in range(-1, 13)]

    check(run)


LOSSES = [
    lambda o, x: o.softmax_cross_entropy_with_integer_labels(x, LABELS),
    lambda o, x: o.softmax_cross_entropy(x, o.smooth_labels(CHANCES, 0.1)),
    lambda o, x: o.softmax_cross_entropy(x, o.smooth_labels(CHANCES, 0.1, where=KEPT), where=KEPT),
    lambda o, x: o.softmax_cross_entropy_with_integer_labels(x, LABELS, where=KEPT),
    lambda o, x: o.softmax_cross_entropy_with_integer_labels(x.T, LABELS, 0),
    lambda o, x: o.softmax_cross_entropy_with_integer_labels(
        x.reshape(2, 2, 5), LABELS[:2], (2, 0)
    ),
    lambda o, x: o.softmax_cross_entropy_with_integer_labels(x, LABELS, where=LABELS > 0),
    lambda o, x: o.softmax_cross_entropy(x[:, :4], CHANCES[:, :4], where=LABELS > 0),
    lambda o, x: o.cosine_similarity(x, np.where(KEPT, TARGETS, np.nan), where=KEPT),
    lambda o, x: o.safe_softmax_cross_entropy(x + np.where(KEPT, 0, -np.inf), CHANCES * KEPT),
    lambda o, x: o.sigmoid_binary_cross_entropy(x, KEPT),
    lambda o, x: o.sigmoid_focal_loss(x, KEPT, alpha=0.3),
    lambda o, x: o.sigmoid_focal_loss(x, CHANCES, gamma=0.5),
    lambda o, x: o.squared_error(x) + o.l2_loss(x, TARGETS),
    lambda o, x: o.huber_loss(x, TARGETS, delta=2.0) + o.log_cosh(x, TARGETS),
    lambda o, x: o.hinge_loss(x, np.sign(TARGETS)),
    lambda o, x: o.cosine_similarity(x, TARGETS, epsilon=5.0),
    lambda o, x: o.cosine_distance(x, TARGETS, where=KEPT),
    lambda o, x: o.kl_divergence(x, CHANCES * KEPT),
    lambda o, x: o.losses.kl_divergence_with_log_targets(x, TARGETS, 0),
    lambda o, x: o.safe_norm(x * KEPT[:, :1], 1.0, axis=1),
]


@pytest.mark.parametrize("loss", sample(LOSSES, 2))
def test_loss(loss):
    def run(library, o, wrap):
        both = wrap(lambda x: (loss(o, x), library.grad(lambda x: loss(o, x).sum())(x)))
        return both(library.numpy.asarray(LOGITS))

    check(run)


def clipped_zeros(o, x):
    return o.clip_by_global_norm(1.0).update(0 * x, o.EmptyState())[0]


@pytest.mark.exhaustive
def test_clipping_a_zero_gradient_has_a_derivative():
    check(lambda library, o, wrap: wrap(library.grad(lambda x: clipped_zeros(o, x).sum()))(LOGITS))


MIXED = [
    lambda o: o.inject_hyperparams(o.adam)(decay(o), b1=np.float32(0.5), b2=np.array(0.75)),
    lambda o: o.adam(0.1, eps=1e-3),
    lambda o: o.add_decayed_weights(0.0),
    lambda o: o.MultiSteps(o.sgd(0.1, 0.9), 2),
    lambda o: o.MultiSteps(o.identity(), 2, accumulator_dtype="float16"),
    lambda o: o.MultiSteps(o.sgd(0.1), 2, True, lambda *a: o.skip_large_updates(*a, 80.0)),
]


@pytest.mark.parametrize("make", sample(MIXED, 1))
def test_parameters_and_gradients_of_different_dtypes(make):
    def run(library, o, wrap):
        def arrays(*dtypes):
            return [library.numpy.asarray(TARGETS[0], dtype) for dtype in dtypes]

        optimizer, params = make(o), arrays("float16", "float32")
        update, gradients = wrap(optimizer.update), arrays("float32", "float16")
        first = update(gradients, optimizer.init(params), params)
        return first, update(gradients, first[1], params), optimizer.init(params[:1])

    check(run, 2e-3)


@pytest.mark.exhaustive
def test_everything_runs_under_strict_promotion():
    uniform = [make for make in OPTIMIZERS if "bfloat16" not in make.__code__.co_consts]

    def results():
        trained = [train(make, GRADIENTS[:2])(sunsu, optim, lambda f: f) for make in uniform]
        return sunsu.tree.leaves([trained, [make(optim)(np.int32(4)) for make in SCHEDULES]])

    expected = results()
    with sunsu.numpy_dtype_promotion("strict"), sunsu.numpy_rank_promotion("raise"):
        np.testing.assert_equal(list(map(np.asarray, results())), list(map(np.asarray, expected)))


def nested_counts(o, params):
    return o.inject_hyperparams(o.adam)(decay(o)).init(params), {"count": 3, "b": {"count": 4}}


def adam_state(o, params):
    return o.inject_hyperparams(o.adamw)(0.1, mask=MASK).init(params)


HELPERS = [
    lambda o, x, y, key: [
        o.tree.norm(x, ord, squared) for ord in (2, 1, "inf") for squared in (0, 1)
    ],
    lambda o, x, y, key: o.tree.get(adam_state(o, x), "learning_rate"),
    lambda o, x, y, key: [
        o.tree.add(x, y, x),
        o.tree.sub(x, y),
        o.tree.mul(x, y),
        o.tree.div(x, y),
    ],
    lambda o, x, y, key: [o.tree.scale(2, x), o.tree.add_scale(x, 0.5, y), o.tree.clip(x, -1, 0.5)],
    lambda o, x, y, key: [o.tree.conj(x), o.tree.real(x), o.tree.where(False, x, y)],
    lambda o, x, y, key: [o.tree.zeros_like(x), o.tree.ones_like(x, int), o.tree.full_like(x, 2)],
    lambda o, x, y, key: o.tree.cast_like(x, o.tree.cast(y, "float16")),
    lambda o, x, y, key: [o.tree.sum(x), o.tree.sum([x, y], True), o.tree.max(x), o.tree.min(x)],
    lambda o, x, y, key: [o.tree.vdot(x, y), o.tree.size(x), o.global_norm(x)],
    lambda o, x, y, key: [
        o.update_moment(x, y, 0.9, 3),
        o.update_moment_per_elem_norm(x, y, 0.9, 2),
    ],
    lambda o, x, y, key: [o.bias_correction(x, 0.9, 3), o.tree_utils.tree_norm(x)],
    lambda o, x, y, key: [o.tree.random_like(key, x), len(o.tree.split_key_like(key, x))],
    lambda o, x, y, key: [o.incremental_update(x, y, 0.1), o.periodic_update(x, y, 4, 3)],
    lambda o, x, y, key: [o.safe_increment(np.int8(127)), o.safe_int32_increment(np.int32(3))],
    lambda o, x, y, key: o.init_empty_state(x),
    lambda o, x, y, key: o.tree.get(adam_state(o, x), "ScaleByAdamState"),
    lambda o, x, y, key: o.tree.set(adam_state(o, x), learning_rate=0.5),
    lambda o, x, y, key: o.tree.set(o.adam(decay(o)).init(x), count=7),
    lambda o, x, y, key: [
        (len(path), value) for path, value in o.tree.get_all_with_path(adam_state(o, x), "count")
    ],
    lambda o, x, y, key: o.tree.set(nested_counts(o, x), count=7),
    lambda o, x, y, key: o.tree.set(nested_counts(o, x), count=7, b1=0.5),
    lambda o, x, y, key: o.tree.set(nested_counts(o, x), lambda path, _: len(path) > 2, count=7),
    lambda o, x, y, key: o.tree.set(o.trace(0.5).init(x), TraceState=3),
    lambda o, x, y, key: o.tree.get(o.trace(0.5).init(x), "TraceState"),
    lambda o, x, y, key: [
        len(path) for path, _ in o.tree.get_all_with_path(nested_counts(o, x), "count")
    ],
    lambda o, x, y, key: o.tree.cast_like([x["w"], x["w"]], [1, np.float16(1)]),
    lambda o, x, y, key: o.tree.map_params(o.adam(1), lambda a, b: a + b, o.adam(1).init(x), y),
    lambda o, x, y, key: o.tree_map_params(
        o.masked(o.adam(1), MASK), lambda a: a + 1, o.masked(o.adam(1), MASK).init(x)
    ),
]


@pytest.mark.filterwarnings("ignore:optax.global_norm")
@pytest.mark.parametrize("helper", sample(HELPERS, 2))
def test_helper(helper):
    def run(library, o, wrap):
        trees = library.tree.map(library.numpy.asarray, GRADIENTS[:2])
        return wrap(lambda *args: helper(o, *args))(*trees, library.random.key(0))

    check(run)


def test_the_tables_have_every_function():
    tested = set(re.findall(r"\bo\.(?:\w+\.)?(\w+)", Path(__file__).read_text()))
    modules = [(optim, optax)]
    modules += [(getattr(optim, n), getattr(optax, n)) for n in ("tree", "losses", "schedules")]
    for ours, theirs in modules:
        assert [name for name in ours.__all__ if not hasattr(theirs, name)] == []
        functions = {name for name in ours.__all__ if inspect.isfunction(getattr(ours, name))}
        assert functions <= tested
    assert set(optim.tree_utils.__all__) <= set(dir(optax.tree_utils))


HALVES = np.ones(2, np.float16)
MISTAKES = [
    (ValueError, "underflows", lambda o: o.adam(1).update(HALVES, o.adam(1).init(HALVES))),
    (ValueError, "parameters", lambda o: o.adamw(1).update(PARAMS, o.adamw(1).init(PARAMS))),
    (ValueError, "own init", lambda o: o.adam(1).update(PARAMS, o.adamw(1).init(PARAMS))),
    (ValueError, "labels", lambda o: o.partition({"a": o.sgd(1)}, {"w": "b"}).init(PARAMS)),
    (ValueError, "shape", lambda o: o.l2_loss(LOGITS, LOGITS[0])),
    (ValueError, "positive", lambda o: o.cosine_decay_schedule(1.0, 0)),
    (TypeError, "integers", lambda o: o.softmax_cross_entropy_with_integer_labels(LOGITS, CHANCES)),
    (KeyError, "several", lambda o: o.tree.get(adam_state(o, PARAMS), "count")),
]


@pytest.mark.parametrize(("error", "message", "mistake"), MISTAKES)
def test_mistakes_raise_what_optax_raises(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake(optim)
    with pytest.raises(error):
        mistake(optax)
