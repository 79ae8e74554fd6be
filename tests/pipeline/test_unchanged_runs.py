"""A run stops at a glance only when nothing at all has changed."""

NOTHING = "Nothing has changed"


def test_any_touched_input_or_output_brings_a_real_run(cli, study, edit):
    def run(*options):
        return cli("run", study, "--no-write-back", *options)

    first = run()
    assert NOTHING not in first
    again = run()
    assert NOTHING in again
    assert [line for line in again.splitlines() if "AUC" in line] == [
        line for line in first.splitlines() if "AUC" in line
    ]
    edit(study.parent / "clinical.csv", "SIM-001", "SIM-001")
    assert NOTHING not in run()
    (study.parent / "results/features.csv").unlink()
    assert NOTHING not in run()
    (study.parent / "slides/TMA1_HE.tif").touch()
    assert NOTHING not in run()
    assert NOTHING not in run("--out", study.parent / "elsewhere")
