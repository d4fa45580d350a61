"""Special functions, as in `jax.scipy.special`."""

from sunsu.scipy.special.bessel import bessel_jn, i0, i0e, i1, i1e, sph_harm_y
from sunsu.scipy.special.faddeeva import dawsn, erfcx, fresnel, wofz
from sunsu.scipy.special.gammas import (
    bernoulli,
    beta,
    betainc,
    betaln,
    comb,
    digamma,
    factorial,
    gamma,
    gammainc,
    gammaincc,
    gammaln,
    gammasgn,
    loggamma,
    multigammaln,
    poch,
    polygamma,
    zeta,
)  # fmt: skip
from sunsu.scipy.special.hypergeometric import hyp1f1, hyp2f1
from sunsu.scipy.special.information import (
    boxcox,
    boxcox1p,
    entr,
    expit,
    kl_div,
    log_softmax,
    logit,
    logsumexp,
    rel_entr,
    softmax,
    xlog1py,
    xlogy,
)  # fmt: skip
from sunsu.scipy.special.integrals import exp1, expi, expn, sici, spence
from sunsu.scipy.special.normal import erf, erfc, erfinv, log_ndtr, ndtr, ndtri, owens_t

__all__ = [
    "bernoulli", "bessel_jn", "beta", "betainc", "betaln", "boxcox", "boxcox1p", "comb", "dawsn",
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp1", "expi", "expit", "expn",
    "factorial", "fresnel", "gamma", "gammainc", "gammaincc", "gammaln", "gammasgn", "hyp1f1",
    "hyp2f1", "i0", "i0e", "i1", "i1e", "kl_div", "log_ndtr", "log_softmax", "loggamma", "logit",
    "logsumexp", "multigammaln", "ndtr", "ndtri", "owens_t", "poch", "polygamma", "rel_entr",
    "sici", "softmax", "spence", "sph_harm_y", "wofz", "xlog1py", "xlogy", "zeta",
]  # fmt: skip
