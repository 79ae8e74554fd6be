"""One simulated table, with ties and gaps, analysed here and in R."""

import numpy as np
import pandas as pd
import pytest

from qpanalysis import statistics as st
from qpanalysis.models.calibration import calibration_scores

pytestmark = pytest.mark.r


def simulated():
    generator = np.random.default_rng(3)
    age, marker = generator.normal(65, 9, 120).round(), generator.normal(size=120)
    stage = generator.choice(["T1", "T2", "T3"], 120)
    risk = 0.05 * (age - 65) + 0.6 * marker + 0.8 * (stage == "T3")
    return pd.DataFrame(
        {
            "age": age,
            "marker": marker,
            "stage": stage,
            "noise": np.where(np.arange(120) % 17, generator.normal(size=120), np.nan),
            "rare": generator.choice(list("abcde"), 120, p=[0.6, 0.2, 0.1, 0.05, 0.05]),
            "y": (generator.logistic(size=120) < risk).astype(int),
            "time": generator.exponential(12 * np.exp(-risk)).round(),
            "event": (generator.random(120) < 0.7).astype(int),
        }
    )


d = simulated()
FOLLOWED = d["time"], d["event"]
PREDICTORS = d[["age", "marker", "stage", "noise"]]


def cox():
    return st.cox_regression(*FOLLOWED, PREDICTORS)


def ratios(estimates):
    return np.transpose([[e.value, *e.ci, e.p] for e in estimates.values()]).ravel()


def by(column, groups):
    return [sample for _, sample in column.groupby(groups)]


def interval(estimate):
    return [estimate.ci[0], estimate.value, estimate.ci[1]]


SETUP = """
suppressMessages({library(survival); library(pROC)})
s <- Surv(d$time, d$event); km <- survfit(s ~ 1, conf.type = "log-log")
cox <- coxph(s ~ age + marker + stage + noise, d, control = coxph.control(eps = 1e-11))
tight <- glm.control(epsilon = 1e-14)
full <- glm(y ~ age + marker + stage + noise, binomial, na.omit(d), control = tight)
z <- function(m) coef(m) / sqrt(diag(vcov(m)))
ratios <- function(m, k) cbind(exp(coef(m)), exp(confint.default(m)), 2 * pnorm(-abs(z(m))))[k, ]
both <- function(t) c(t$statistic, t$p.value)
curve <- function(x) roc(d$y, x, direction = "<", quiet = TRUE)
few <- d[1:30, ]; x <- model.matrix(full); options(warn = -1)
"""
CASES = {
    "ci.auc(curve(d$age))": lambda: interval(st.delong(d["age"], d["y"])),
    "roc.test(curve(d$age), curve(d$marker))$p.value": lambda: (
        st.compare_aucs(d["age"], d["marker"], d["y"]).p
    ),
    "both(t.test(noise ~ y, d))": lambda: st.welch(*by(d["noise"], d["y"]))[1:],
    "both(wilcox.test(age ~ y, d))": lambda: st.rank_sum(*by(d["age"], d["y"]))[1:],
    "both(wilcox.test(marker ~ y, few))": lambda: st.rank_sum(*by(d["marker"][:30], d["y"]))[1:],
    "both(wilcox.test(d$age - 55, d$time, paired = TRUE))": lambda: st.signed_rank(d["age"] - 55, d["time"])[
        1:
    ],
    "both(wilcox.test(few$marker, few$noise, paired = TRUE))": lambda: st.signed_rank(
        d["marker"][:30], d["noise"][:30]
    )[1:],
    'cor.test(d$age, d$time, method = "k")[c("estimate", "p.value")]': lambda: st.kendall(
        d["age"], d["time"]
    )[1:],
    'cor.test(few$marker, few$noise, method = "k")$p.value': lambda: (
        st.kendall(d["marker"][:30], d["noise"][:30]).p
    ),
    "cor.test(d$age, d$noise)$p.value": lambda: st.pearson(d["age"], d["noise"]).p,
    "both(kruskal.test(age ~ stage, d))": lambda: st.kruskal(*by(d["age"], d["stage"]))[1:],
    "anova(lm(abs(age - ave(age, stage, FUN = median)) ~ stage, d))[1, 4:5]": lambda: st.levene(
        *by(d["age"], d["stage"])
    )[1:],
    "both(chisq.test(d$y, d$age > 65))": lambda: st.chi_squared(pd.crosstab(d["y"], d["age"] > 65))[1:],
    "both(chisq.test(d$y, d$stage))": lambda: st.association(pd.crosstab(d["y"], d["stage"]))[1:],
    "fisher.test(d$y, d$age > 65)$p.value": lambda: st.fisher(pd.crosstab(d["y"], d["age"] > 65)).p,
    "fisher.test(d$rare, d$y)$p.value": lambda: st.association(pd.crosstab(d["rare"], d["y"])).p,
    "fisher.test(few$rare, few$stage)$p.value": lambda: (
        st.association(pd.crosstab(d["rare"][:30], d["stage"][:30])).p
    ),
    'p.adjust(d$noise^2 / 20, "BH")': lambda: st.benjamini_hochberg(d["noise"] ** 2 / 20),
    "ratios(full, -1)": lambda: ratios(st.logistic_regression(PREDICTORS, d["y"]).odds_ratios),
    "{m <- step(full, trace = 0); c(AIC(m), predict(m, d, type = 'response'))}": lambda: [
        (model := st.backward_aic(PREDICTORS, d["y"])).aic,
        *model.probability(d),
    ],
    "sapply(2:6, function(j) 1 / (1 - summary(lm(x[, j] ~ x[, -j]))$r.squared))": lambda: (
        st.variance_inflation(PREDICTORS)
    ),
    "c(coef(glm(y ~ marker, binomial, d))[2], coef(glm(y ~ offset(marker), binomial, d)))": lambda: list(
        calibration_scores(1 / (1 + np.exp(-d["marker"].to_numpy())), d["y"].to_numpy(bool)).values()
    )[2:],
    'unclass(km)[c("time", "n.risk", "n.event", "n.censor", "surv", "lower", "upper")]': lambda: (
        st.kaplan_meier(*FOLLOWED).to_numpy().T.ravel()
    ),
    "quantile(km, 0.5)": lambda: st.median_survival(st.kaplan_meier(*FOLLOWED)),
    "summary(km, times = c(0, 6, 12.5))$n.risk": lambda: st.numbers_at_risk(d["time"], [0, 6, 12.5]),
    'survdiff(s ~ stage, d)[c("chisq", "pvalue")]': lambda: st.log_rank(*FOLLOWED, d["stage"])[1:],
    "ratios(cox, 1:5)": lambda: ratios(cox().hazard_ratios),
    "c(AIC(cox), BIC(cox), summary(cox)$logtest[3])": lambda: [
        cox().aic,
        cox().bic,
        cox().likelihood_ratio_p,
    ],
    "cox.zph(cox)$table[, 3]": lambda: [
        *cox().proportional_hazards_p.values(),
        cox().global_proportional_hazards_p,
    ],
    "with(concordance(s ~ age, d, reverse = TRUE), concordance + qnorm(0.975) * sqrt(var) * -1:1)": lambda: (
        interval(st.concordance(*FOLLOWED, d["age"]))
    ),
    """{g <- survfit(Surv(time, 1 - event) ~ 1, d); cases <- subset(d, event & time <= 10)
    wins <- sapply(cases$age, function(a) mean(sign(a - d$age[d$time > 10]) + 1) / 2)
    weighted.mean(wins, 1 / stepfun(g$time, c(1, g$surv), right = TRUE)(cases$time))}""": lambda: (
        st.time_dependent_auc(*FOLLOWED, d["age"], 10)
    ),
}


@pytest.fixture(scope="module")
def from_r(rscript, tmp_path_factory):
    path = tmp_path_factory.mktemp("r") / "table.csv"
    d.to_csv(path, index=False)
    lines = [f'cat(sprintf("%.15g", as.numeric(unlist({code}))), "\\n")' for code in CASES]
    printed = rscript("\n".join([f'd <- read.csv("{path.as_posix()}")', SETUP, *lines, ""]))
    return dict(zip(CASES, printed.replace("NA", "nan").splitlines(), strict=True))


@pytest.mark.parametrize("code", CASES, ids=lambda code: code[:40])
def test_agrees_with_r(code, from_r):
    theirs = np.array(from_r[code].split(), float)
    assert np.ravel(CASES[code]()) == pytest.approx(theirs, rel=1e-6, abs=0, nan_ok=True)
