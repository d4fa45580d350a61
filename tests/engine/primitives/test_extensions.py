"""SciPy's extensions, loaded without their packages."""

import pytest
import scipy.special
from processes import output_of

from sunsu.engine.primitives.extensions import function_of


def test_a_package_is_not_imported_and_later_gets_the_same_modules():
    output_of("""
        from sunsu.engine.primitives.extensions import extension
        from sunsu.engine.primitives.linalg import fortran
        results = jnp.linalg.solve(2 * jnp.eye(20), jnp.ones(20)), sunsu.lax.erf(0.5)
        fortran.address("lapack", "dgetrf")
        assert not {"scipy.linalg", "scipy.special"} & set(sys.modules)
        import scipy.linalg, scipy.special
        assert scipy.linalg.cython_lapack is extension("scipy.linalg.cython_lapack")
        assert scipy.linalg.lapack.dgetrf is extension("scipy.linalg._flapack").dgetrf
        assert np.allclose(results[0], 0.5) and np.isclose(results[1], scipy.special.erf(0.5))
    """)


@pytest.mark.parametrize("statement", ["import scipy.linalg", "import scipy.linalg.cython_lapack"])
def test_another_thread_may_import_meanwhile(statement):
    output_of(f"""
        import importlib.machinery, threading, scipy
        from sunsu.engine.primitives.extensions import extension
        loader, seen = importlib.machinery.ExtensionFileLoader, []
        name = "scipy.linalg.cython_lapack"
        def work():
            {statement}
            seen.append(scipy.linalg.cython_lapack.__pyx_capi__)
        thread, execute = threading.Thread(target=work), loader.exec_module
        def slowly(self, module):
            if module.__name__ == name:
                thread.start()
                thread.join(0.05)
            execute(self, module)
        loader.exec_module = slowly
        pointers = extension(name).__pyx_capi__
        thread.join()
        assert seen[0] is pointers
    """)


@pytest.mark.parametrize("private", ["scipy.special._special_ufuncs", "scipy.special._absent"])
@pytest.mark.parametrize("name", ["erf", "gammaln", "zeta", "betainc"])
def test_a_function_is_the_public_one_wherever_it_is_found(private, name):
    assert function_of("scipy.special", private, name) is getattr(scipy.special, name)
