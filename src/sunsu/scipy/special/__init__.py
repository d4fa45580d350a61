"""Special functions, as in `jax.scipy.special`."""

# ruff: noqa: I001
# fmt: off
from sunsu.scipy.special.bessel import bessel_jn, i0, i0e, i1, i1e, iv, jn, kn, yn
from sunsu.scipy.special.faddeeva import dawsn, erfcx, fresnel, wofz
from sunsu.scipy.special.gammas import (
    bernoulli, beta, betainc, betaincinv, betaln, comb, digamma, factorial, gamma, gammainc,
    gammaincc, gammainccinv, gammaincinv, gammaln, gammasgn, loggamma, multigammaln, poch,
    polygamma, zeta,
)
from sunsu.scipy.special.hypergeometric import hyp1f1, hyp2f1
from sunsu.scipy.special.information import (
    boxcox, boxcox1p, cosm1, entr, expit, kl_div, log_softmax, logit, logsumexp, rel_entr, softmax,
    xlog1py, xlogy,
)
from sunsu.scipy.special.integrals import exp1, expi, expn, sici, spence
from sunsu.scipy.special.legendre import lpmn, lpmn_values, sph_harm_y
from sunsu.scipy.special.normal import (
    erf, erfc, erfcinv, erfinv, log_ndtr, ndtr, ndtri, ndtri_exp, owens_t,
)

__all__ = [
    "bernoulli", "bessel_jn", "beta", "betainc", "betaincinv", "betaln", "boxcox", "boxcox1p",
    "comb", "cosm1", "dawsn", "digamma", "entr", "erf", "erfc", "erfcinv", "erfcx", "erfinv",
    "exp1", "expi", "expit", "expn", "factorial", "fresnel", "gamma", "gammainc", "gammaincc",
    "gammainccinv", "gammaincinv", "gammaln", "gammasgn", "hyp1f1", "hyp2f1", "i0", "i0e", "i1",
    "i1e", "iv", "jn", "kl_div", "kn", "log_ndtr", "log_softmax", "loggamma", "logit", "logsumexp",
    "lpmn", "lpmn_values", "multigammaln", "ndtr", "ndtri", "ndtri_exp", "owens_t", "poch",
    "polygamma", "rel_entr", "sici", "softmax", "spence", "sph_harm_y", "wofz", "xlog1py", "xlogy",
    "yn", "zeta",
]
