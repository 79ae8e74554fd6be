"""Every statistic and correction, on each kind of window, here and in R."""

import itertools

import numpy as np
import pytest
from spatial_cases import WINDOWS, r_pattern, r_vector, scatter

from qpanalysis.spatial import (
    PointPattern,
    envelope,
    g_function,
    k_function,
    kernel_intensity,
    l_function,
    pair_correlation,
)

pytestmark = pytest.mark.r

RADII = np.arange(21.0)
CLASSES = np.arange(150) % 3 % 2
A_TO_B = (0, 1)
PATTERNS = {name: PointPattern(scatter(window, 150), window, CLASSES) for name, window in WINDOWS.items()}
SETUP = """
r <- 0:20; U <- unmark(X); lambda <- 0.005 + X$x / 1e4; a <- marks(X) == "0"
fine <- seq(0, 20, length.out = 8001); whole <- seq(1, 8001, 400)
shifts <- closepairs(U[order(X$x)[1:4]], 20)
# Kcross and Gest round each distance to the edge up to the next radius, so give them one just before.
tight <- sort(c(fine, 1:20 - 1e-9)); kept <- whole + 0:20
"""


def intensity(pattern):
    return 0.005 + pattern.points[:, 0] / 1e4


def leftmost(pattern):
    """Few points, since spatstat's exact overlaps are slow."""
    return PointPattern(pattern.points[np.argsort(pattern.points[:, 0])[:4]], pattern.window)


def call(function, inhomogeneous=False, **options):
    return lambda p: function(p, RADII, **options, **({"intensity": intensity(p)} if inhomogeneous else {}))


def cases():
    """R code, our function of the pattern, and the relative tolerance on a rectangle and on a polygon."""
    columns = {"isotropic": "iso", "translation": "trans", "border": "border", "none": "un"}
    for correction, column in columns.items():
        # By default, spatstat takes a polygon's translation weights from a picture of it.
        exact = (1e-6, 0.01 if correction == "translation" else 1e-6)
        end, ours = f"correction='{correction}')${column}", {"correction": correction}
        yield f"Kest(U, r=r, {end}", call(k_function, **ours), exact
        yield f"Lest(U, r=r, {end}", call(l_function, **ours), exact
        tight = f"r=tight, {end}[kept]" if correction == "border" else f"r=r, {end}"
        yield f"Kcross(X, '0', '1', {tight}", call(k_function, between=A_TO_B, **ours), exact
        yield f"Lcross(X, '1', '0', {tight}", call(l_function, between=(1, 0), **ours), exact
        if correction == "none":
            continue
        yield f"Kinhom(U, lambda, r=r, {end}", call(k_function, True, **ours), exact
        yield (
            f"Kcross.inhom(X, '0', '1', lambda[a], lambda[!a], {tight}",
            call(k_function, True, between=A_TO_B, **ours),
            exact,
        )
        if correction == "border":
            continue
        binned = (2e-3, max(2e-3, exact[1]))  # spatstat smooths a histogram of the distances
        yield f"pcf(U, r=fine, {end}[whole]", call(pair_correlation, **ours), binned
        yield (
            f"pcfcross(X, '0', '1', r=fine, {end}[whole]",
            call(pair_correlation, between=A_TO_B, **ours),
            binned,
        )
        yield f"pcfinhom(U, lambda, r=fine, {end}[whole]", call(pair_correlation, True, **ours), binned
    for correction, name, column in [
        ("none", "none", "raw"),
        ("border", "rs", "rs"),
        ("kaplan_meier", "km", "km"),
    ]:
        end, limits = f"r=tight, correction='{name}')${column}[kept]", (2e-3 if name == "km" else 1e-6,) * 2
        yield f"Gest(U, {end}", call(g_function, correction=correction), limits
        yield f"Gcross(X, '0', '1', {end}", call(g_function, between=A_TO_B, correction=correction), limits
    yield (
        "cumsum(tapply(edge.Trans(dx=shifts$dx, dy=shifts$dy, W=W, paired=TRUE, exact=TRUE), "
        "factor(ceiling(shifts$d), r), sum, default=0)) * area(W) / (4 * 3)",
        lambda p: k_function(leftmost(p), RADII, correction="translation"),
        (1e-6, 1e-6),
    )
    yield (
        "density(U, 12, at='points', dimyx=256)",
        lambda p: kernel_intensity(PointPattern(p.points, p.window), 12),
        (2e-4, 0.05),  # spatstat cuts the kernel short, and takes its mass in a polygon from a picture
    )


CASES = {code: rest for code, *rest in cases()}


def numbers(line):
    return np.array(line.replace("NaN", "nan").replace("NA", "nan").replace("Inf", "nan").split(), float)


@pytest.fixture(scope="module")
def relabelled():
    """Our envelope on the last pattern, and the labels of its simulations."""
    seen = []

    def statistic(simulated):
        seen.append(simulated.classes)
        return k_function(simulated, RADII, between=A_TO_B)

    return envelope(PATTERNS["parts"], statistic, null="random_labels", simulations=39, level=0.9), seen[1:]


@pytest.fixture(scope="module")
def from_r(rscript, relabelled):
    """One script for everything, since spatstat is slow to load."""
    lines = "".join(f'cat({code}, "\\n")\n' for code in CASES)
    script = "".join(r_pattern(p.points, CLASSES, p.window) + SETUP + lines for p in PATTERNS.values())
    script += f"""
        labels <- matrix({r_vector(relabelled[1])}, ncol=39)
        given <- lapply(1:39, function(n) X %mark% factor(labels[, n]))
        e <- envelope(X, Kcross, r=r, correction="iso", simulate=given, nsim=39, nrank=2, verbose=FALSE)
        cat(e$obs, e$mmean, e$lo, e$hi)
    """
    keys = [*itertools.product(PATTERNS, CASES), "envelope"]
    return dict(zip(keys, map(numbers, rscript(script).splitlines()), strict=True))


@pytest.mark.parametrize("code", CASES, ids=lambda code: code[:70])
@pytest.mark.parametrize("name", PATTERNS)
def test_agrees_with_spatstat(from_r, name, code):
    function, tolerances = CASES[code]
    expected = pytest.approx(from_r[name, code], rel=tolerances[name != "rectangle"], nan_ok=True)
    assert function(PATTERNS[name]) == expected


def test_envelopes_are_spatstats_on_the_same_simulations(from_r, relabelled):
    ours = relabelled[0]
    assert np.r_[ours.observed, ours.mean, ours.low, ours.high] == pytest.approx(from_r["envelope"], rel=1e-6)
