"""The distributions against PyTorch's, and their draws against SciPy's."""

import numpy as np
import pytest
from science_support import assert_close, compare, draw, on, torch
from support import need

import froog
from froog import distributions as D

stats = need("scipy.stats")


def covariance(xp, a, b):
    return a[:, :, None] * a[:, None, :] + xp.diag(b * b + 1)


# Each makes a distribution from real numbers of shapes (2, 3) and (3,).
MAKERS = {
    "Normal": lambda D, xp, a, b: D.Normal(a, b.exp()),
    "LogNormal": lambda D, xp, a, b: D.LogNormal(a, b.sigmoid()),
    "Laplace": lambda D, xp, a, b: D.Laplace(a, b.exp()),
    "Cauchy": lambda D, xp, a, b: D.Cauchy(a, b.exp()),
    "Gumbel": lambda D, xp, a, b: D.Gumbel(a, b.exp()),
    "Uniform": lambda D, xp, a, b: D.Uniform(-a.exp(), b.exp()),
    "Exponential": lambda D, xp, a, b: D.Exponential(a.exp() + b * b),
    "Gamma": lambda D, xp, a, b: D.Gamma(a.exp(), b.exp()),
    "Beta": lambda D, xp, a, b: D.Beta(a.exp(), b.exp()),
    "Dirichlet": lambda D, xp, a, b: D.Dirichlet((a + b).exp()),
    "StudentT": lambda D, xp, a, b: D.StudentT(a.exp() + 9, b, b.exp()),
    "Bernoulli": lambda D, xp, a, b: D.Bernoulli(logits=a + b),
    "Bernoulli probs": lambda D, xp, a, b: D.Bernoulli((a + b).sigmoid()),
    "Binomial": lambda D, xp, a, b: D.Binomial(7, logits=a + b),
    "Poisson": lambda D, xp, a, b: D.Poisson((a + b).exp()),
    "Categorical": lambda D, xp, a, b: D.Categorical(logits=a + b),
    "Categorical probs": lambda D, xp, a, b: D.Categorical((a + b).exp()),
    "OneHotCategorical": lambda D, xp, a, b: D.OneHotCategorical(logits=a + b),
    "Multinomial": lambda D, xp, a, b: D.Multinomial(5, logits=a + b),
    "MultivariateNormal": lambda D, xp, a, b: D.MultivariateNormal(b, covariance(xp, a, b)),
    "precision": lambda D, xp, a, b: D.MultivariateNormal(a, precision_matrix=covariance(xp, a, b)[0]),
    "Independent": lambda D, xp, a, b: D.Independent(D.Normal(a, b.exp()), 1),
    "MixtureSameFamily": lambda D, xp, a, b: D.MixtureSameFamily(D.Categorical(logits=b), D.Normal(a, 1.0)),
    "TransformedDistribution": lambda D, xp, a, b: D.TransformedDistribution(
        D.Normal(a, 0.5),
        [D.TanhTransform(), D.AffineTransform(b, -2.0), D.SigmoidTransform(), D.ExpTransform()],
    ),
}
WITHOUT_ENTROPY = "Binomial", "Poisson", "Multinomial", "MixtureSameFamily", "TransformedDistribution"
WITHOUT_MOMENTS = "Cauchy", "Categorical", "Categorical probs", "TransformedDistribution"
WITH_CDF = "Normal", "LogNormal", "Laplace", "Cauchy", "Gumbel", "Uniform", "Exponential"
WITHOUT_KL = "Gumbel", "StudentT", "Binomial", "Multinomial", "MixtureSameFamily", "TransformedDistribution"


def made(name, xp, a, b):
    return MAKERS[name](xp.distributions, xp, a, b)


@pytest.mark.parametrize("name", MAKERS)
def test_formulas_and_their_gradients(name):
    arrays = draw(2, 3) / 2, draw(3) / 2
    values = made(name, froog, *on("cpu", *arrays)).sample((4,)).numpy()

    def formulas(xp, a, b):
        p, value = made(name, xp, a, b), xp.asarray(values)
        found = [p.log_prob(value), p.expand((4, *p.batch_shape)).log_prob(value[0])]
        found += [p.entropy()] if name not in WITHOUT_ENTROPY else []
        found += [p.mean, p.stddev] if name not in WITHOUT_MOMENTS else []
        found += [p.cdf(value), p.icdf(a.sigmoid())] if name in WITH_CDF else []
        if name not in WITHOUT_KL:
            found.append(xp.distributions.kl_divergence(p, made(name, xp, a + 0.5, b * b + 1)))
        return found

    compare(formulas, arrays, order=1)


@pytest.mark.parametrize(
    "p, q", [*((p, "Normal") for p in ("Uniform", "Laplace", "Gamma")), ("Normal", "Laplace")]
)
def test_divergences_between_families(p, q):
    def divergence(xp, a, b):
        return xp.distributions.kl_divergence(made(p, xp, a, b), made(q, xp, -a, b / 2))

    compare(divergence, [draw(2, 3), draw(3)], order=1)


@pytest.mark.parametrize("name", [name for name in MAKERS if name not in WITHOUT_MOMENTS])
def test_draws_have_the_moments(name):
    p = made(name, froog, *on("cpu", draw(2, 3) / 2, draw(3) / 2, single=True))
    drawn = p.sample((5000,))
    assert drawn.shape == (5000, *p.batch_shape, *p.event_shape) and not drawn.requires_grad
    z = ((drawn - p.mean) / p.stddev).numpy()
    assert abs(z.mean(0)).max() < 0.06 and abs(z.std(0) - 1).max() < 0.1


@pytest.mark.parametrize("alpha", [0.03, 0.7, 2.5, 40, 1e4])
def test_gamma_draws_and_their_slopes(alpha):
    drawn, pullback = froog.vjp(lambda alpha: D.Gamma(alpha, 1).rsample(), np.full(4000, float(alpha)))
    z, step = drawn.numpy(), 1e-5 * alpha**0.5
    assert stats.kstest(z, stats.gamma(alpha).cdf).pvalue > 0.001
    above, below = (stats.gamma(alpha + x).ppf(stats.gamma(alpha).cdf(z)) for x in (step, -step))
    np.testing.assert_allclose(pullback(np.ones(4000))[0].numpy(), (above - below) / (2 * step), 1e-3)


@pytest.mark.parametrize(
    "name, parameters",
    [("Poisson", x) for x in [(0,), (0.1,), (3.7,), (1e6,)]]
    + [("Binomial", x) for x in [(1, 0.5), (9, 1), (20, 0.9), (100_000, 0.3)]]
    + [("Categorical", ([0.2, 0, 0.8],))],
)
def test_counts_follow_their_law(name, parameters):
    drawn = getattr(D, name)(*parameters).sample((4000,)).numpy()
    law = {"Poisson": stats.poisson, "Binomial": stats.binom}.get(name)
    law = law(*parameters) if law else stats.rv_discrete(values=(range(3), *parameters))
    values, counts = np.unique(drawn, return_counts=True)
    assert law.pmf(values).all() and abs(counts.cumsum() / 4000 - law.cdf(values)).max() < 0.03


@pytest.mark.parametrize("name", ["Normal", "Beta", "Poisson", "Categorical", "MultivariateNormal"])
def test_jit_draws_what_eager_mode_does(name, device):
    def estimate(a, b):
        p = made(name, froog, a, b)
        return p.log_prob((p.rsample if p.has_rsample else p.sample)((5,))).sum()

    arrays, found = on(device, draw(2, 3), draw(3), single=True), []
    for function in (both := froog.value_and_grad(estimate)), froog.jit(both):
        froog.seed(1)
        found.append([*function(*arrays), *function(*arrays)])
    assert_close(found[1], [x.numpy() for x in found[0]], 1e-3)
    assert found[1][0].item() != found[1][2].item()


def test_vmap_draws_for_each_example_and_passes_gradients():
    def total(alpha):
        return froog.vmap(lambda a: D.Beta(a, 3.0).rsample())(alpha).mean()

    assert froog.grad(total)(froog.ones(4000)).sum().item() == pytest.approx(3 / 16, rel=0.05)


def test_impossible_choices_leave_no_nan():
    def measures(xp, logits):
        p = xp.distributions.Categorical(logits=logits + xp.asarray([0, -np.inf, 0], dtype=xp.float64))
        return p.entropy(), p.log_prob(xp.asarray(2))

    compare(measures, [draw(3)], order=1)
    tiny = D.Dirichlet(froog.full(3, 1e-4))
    assert tiny.log_prob(tiny.sample((100,))).isfinite().all()
    assert D.kl_divergence(D.Bernoulli(0.5), D.Bernoulli(1.0)).item() == torch.inf


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: D.Normal(0, [1, -2]), "Normal: scale must be above 0, not -2"),
        (lambda: D.Normal([0, 0], [1, 1, 1]), r"Normal.*\(2,\) and \(3,\)"),
        (lambda: D.Bernoulli(0.5, 0.0), "either probs or logits"),
        (lambda: D.Bernoulli(0.5).rsample(), "Bernoulli has no rsample"),
        (lambda: D.Categorical([1, 1]).log_prob(2), "below 2, not 2"),
        (lambda: D.Dirichlet([1, 1]).log_prob([0.5, 0.9]), "add up to 1"),
        (lambda: D.MultivariateNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: D.MultivariateNormal([0, 0], froog.eye(2)).log_prob([1]), "event"),
        (lambda: D.kl_divergence(D.Normal(0, 1), D.Poisson(1)), "Normal to Poisson.*register_kl"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        call()
