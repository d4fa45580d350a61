"""How many threads Sunsu starts, and threads with small stacks."""

import pytest
from processes import output_of

from sunsu.engine.base import cores

V1 = "cpu/{}cpu.cfs_quota_us", "cpu/{}cpu.cfs_period_us"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "1000 100000"}, 1),
        ("0::/unseen", {"cpu.max": "400000 100000"}, 4),
        ("3:cpuset:/\n2:cpu,cpuacct:/a", {V1[0].format("a/"): 500, V1[1].format("a/"): 100}, 5),
        ("2:cpu:/", {V1[0].format(""): -1, V1[1].format(""): 100}, None),
        ("", {}, None),
    ],
)
def test_the_quota_is_the_least_of_all_enclosing_control_groups(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cores.core_quota(str(tmp_path)) == expected


@pytest.mark.parametrize(
    ("environment", "quota", "expected"),
    [
        ({}, None, 16),
        ({}, 3, 3),
        ({"NPROC": "4"}, None, 4),
        ({"NPROC": "4", "OMP_NUM_THREADS": "2,8"}, 3, 2),
        ({"NPROC": "0", "OMP_NUM_THREADS": "many"}, None, 16),
        ({"OMP_NUM_THREADS": "64"}, None, 16),
        ({"SUNSU_THREADS": "20", "NPROC": "1"}, 3, 20),
    ],
)
def test_the_thread_count_obeys_every_limit(monkeypatch, environment, quota, expected):
    for name in ("SUNSU_THREADS", "PJRT_NPROC", "NPROC", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, environment.get(name, ""))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(cores, "core_quota", lambda: quota)
    assert cores.thread_count() == expected


def test_a_thread_with_a_small_stack_can_import_trace_compile_and_run():
    code = """
        import threading
        def deep(x):
            for _ in range(200):
                x = jnp.sin(x) * 2
            return x.sum()
        def loss(x):
            step = lambda c, _: (sunsu.lax.cond(c[0] < 1, jnp.tanh, jnp.sin, c), None)
            return sunsu.lax.scan(sunsu.checkpoint(step), x, length=3)[0].sum()
        def work():
            print(sunsu.jit(deep)(jnp.zeros(100_000)))
            print(sunsu.pmap(sunsu.vmap(sunsu.grad(loss)))(jnp.zeros((2, 3, 4))).sum())
        threading.stack_size(128 << 10)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        print(sunsu.jit(lambda x: deep(x + 0))(0.0), threading.stack_size() >> 10)
    """
    found = output_of(code, SUNSU_CACHE_MB=0, SUNSU_THREADS=2, JAX_NUM_CPU_DEVICES=2)
    assert found.split() == ["0.0", "24.0", "0.0", "128"]
