"""The paper's seven tables are checked in tests/models/test_statistics_tables.py."""

import numpy as np
import pandas as pd
import pytest

from qpanalysis.statistics import screen


def test_the_papers_table_of_tsc1_from_its_patients():
    high = pd.Series(np.repeat([False, False, True, True], counts := [177, 28, 196, 11]))
    tests, levels = screen(high[::-1], pd.DataFrame({"TSC1": np.repeat(["no", "yes"] * 2, counts)}))
    assert tests.loc[0, "p"] == pytest.approx(0.006439, rel=5e-4)
    assert levels.iloc[0, :4].tolist() == ["TSC1", "yes", 11, 28]
    assert levels.iloc[0, 4:8].tolist() == pytest.approx([0.3556, 0.1550, 0.7630, 0.004093], rel=5e-4)


def test_each_kind_of_column():
    high = pd.Series([1.0] * 30 + [0.0] * 30 + [np.nan])
    columns = {"load": np.arange(61.0), "cluster": np.arange(61) % 3, "same": 1, "blank": np.nan}
    tests, levels = screen(high, pd.DataFrame(columns | {"name": np.arange(61).astype(str)}))
    assert tests["test"].str[:4].tolist() == ["Wilc", "chi-", "none", "none", "none"]
    assert tests["patients"].tolist() == [60, 60, 60, 0, 60]
    assert tests["q"][0] == pytest.approx(2 * tests["p"][0])
    assert levels.empty


def test_levels_are_corrected_for_those_of_signatures_that_did_not_pass():
    high = pd.Series(np.arange(60) < 30)
    _, levels = screen(high, pd.DataFrame({"hit": np.arange(60) < 24, "miss": np.arange(60) % 3}))
    assert levels["signature"].tolist() == ["hit"]
    assert levels["q"][0] / levels["p"][0] == pytest.approx(4)


@pytest.mark.data
def test_real_mutations_against_r(data, rscript):
    path = data / "clinical" / "tcga-blca" / "robertson2017_table_s1.csv"
    table = pd.read_csv(path, na_values="ND")
    papillary = (table["mRNA cluster"] == "Luminal_papillary").where(table["mRNA cluster"].notna())
    tests, levels = screen(papillary, table.filter(like="mutation in "))
    printed = rscript(f"""
        t <- read.csv("{path.as_posix()}", na.strings = "ND")
        p <- sapply(t[grep("^mutation.in", names(t))], function(gene) {{
            n <- table(t$mRNA.cluster == "Luminal_papillary", gene)
            chi <- suppressWarnings(chisq.test(n))
            if (min(chi$expected) < 5) fisher.test(n)$p.value else chi$p.value
        }})
        cat(p, p.adjust(p, "BH"))""")
    assert [*tests["p"], *tests["q"]] == pytest.approx([*map(float, printed.split())], rel=1e-5)
    first = levels.sort_values("p").iloc[0]
    assert first["signature"] == "mutation in FGFR3" and first["odds_ratio"] > 4
