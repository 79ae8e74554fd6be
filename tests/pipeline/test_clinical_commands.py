"""`survival` and `model` on real clinical tables, as they are."""

import json

import pandas as pd
import pytest

pytestmark = pytest.mark.data


@pytest.fixture
def run(cli, data, tmp_path):
    def run(command, table, options, status=0):
        printed = cli(
            command, data / "clinical" / table, *options.split("|"), "--out", tmp_path, status=status
        )
        name = "survival.json" if command == "survival" else "metrics.json"
        return printed if status else json.loads((tmp_path / name).read_text())

    return run


def test_a_cbioportal_file_gives_rs_cox_model(run, data, rscript):
    table = "msk-bladder/data_clinical_patient.txt"
    found = run("survival", table, "--time|OS_MONTHS|--event|OS_STATUS|--group|SEX")
    expected = rscript(f"""
        library(survival)
        t <- read.delim("{data / "clinical" / table}", comment.char = "#", na.strings = c("", "NA"))
        y <- Surv(t$OS_MONTHS, grepl("DECEASED", t$OS_STATUS) + 0 * nchar(t$OS_STATUS))
        fit <- coxph(y ~ t$SEX)
        cat(format(c(fit$n, exp(coef(fit)), survdiff(y ~ t$SEX)$pvalue), digits = 12))""")
    ours = found["patients"], found["cox"][0]["hazard_ratio"], found["logrank_p"]
    assert ours == pytest.approx([*map(float, expected.split())], rel=1e-6)


def test_a_patient_with_two_samples_counts_once(run):
    options = "--time|Overall Survival (Months)|--event|Overall Survival Status"
    found = run("survival", "tcga-blca/cbioportal_clinical_data.tsv", options)
    lost = sum(part[status] for part in found["dropped"] for status in ("events", "censored", "unknown"))
    assert (found["rows"], found["patients"] + lost) == (413, 412)


def test_a_running_id_is_not_the_patient(run, data, tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "spots.csv"
    pd.read_csv(data / "clinical" / "nmibc-tma" / "spots.csv").to_csv(path, index_label="ID")
    assert run("survival", path, "--time|fu_mo|--event|death")["patients"] <= 41


def test_times_that_only_the_living_have_stop_the_analysis(run):
    table, event = "tcga-blca/robertson2017_table_s1.csv", "|--event|Vital status"
    assert "would bias survival" in run("survival", table, "--time|Days to last followup" + event, status=2)
    found = run("survival", table, "--time|Days until death|--follow-up|Days to last followup" + event)
    assert found["patients"] > 400


def test_spots_are_scored_by_specimen_and_split_by_patient(run, tmp_path):
    options = "--target|recurrence_next|--positive|Tumor recurrence|--patient|patient"
    options += "|--features|ck56,ck20,cd44,gata3,her2|--permutations|0|--repeats|2"
    assert "name a specimen column" in run("model", "nmibc-tma/spots.csv", options, status=2)
    found = run("model", "nmibc-tma/spots.csv", options + "|--specimen|specimen")
    assert found["scored"] == found["specimens"] > found["patients"]
    assert (pd.read_csv(tmp_path / "scores.csv").groupby(["repeat", "patient"])["fold"].nunique() == 1).all()


def test_named_text_columns_and_a_target_of_many_levels(run):
    options = "--target|AJCC LN category|--patient|Case ID"
    options += "|--features|Age at diagnosis,gender,Lymphovascular invasion"
    options += "|--permutations|0|--repeats|2|--workers|1"
    table = "tcga-blca/robertson2017_table_s1.csv"
    assert "Make two classes of them" in run("model", table, options, status=2)
    found = run("model", table, options + "|--positive|N1,N2,N3|--negative|N0|--leave-out|NX")
    assert found["auc"] > 0.65  # lymphovascular invasion is known to go with positive nodes
