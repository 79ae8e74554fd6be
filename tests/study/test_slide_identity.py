import pandas as pd
import pytest

from qpbridge.errors import InputError
from qpbridge.study.barcodes import identify
from qpbridge.study.images import Image
from qpbridge.study.mutations import count_mutations
from qpbridge.study.slide_choice import choose_slides
from qpbridge.study.slide_settings import MutationSettings, SlideSettings


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("TCGA-2F-A9KO-01Z-00-DX1.195576CF-B739-4BD9.svs", "tumour"),
        ("tcga-2f-a9ko-01a-01-ts1.svs", "frozen"),
        ("TCGA-2F-A9KO-01A-02-BSB.svs", "frozen"),
        ("TCGA-2F-A9KO-11A-01-TS1.svs", "normal"),
        ("old/TCGA-2F-A9KO-06Z-00-DX1.svs", "metastasis"),
        ("TCGA-2F-A9KO.svs", None),
    ],
)
def test_a_barcode_tells_patient_site_and_sample(name, sample):
    found = identify(name)
    assert (found["patient"], found["site"], found.get("sample")) == ("TCGA-2F-A9KO", "2F", sample)


def test_a_pattern_tells_what_it_names():
    assert identify("007_b.tif", r"^(\d+)_") == {"patient": "007"}
    assert identify("Oslo-12.tif", r"(?P<site>\w+)-(?P<patient>\d+)") == {"patient": "12", "site": "Oslo"}
    assert identify("other.tif", r"^(\d+)_") == {}
    with pytest.raises(ValueError, match="in brackets"):
        SlideSettings(patient_pattern=r"\d+")


def test_slides_are_left_out_by_kind_and_then_by_order():
    names = ["TCGA-AA-0001-01Z-00-DX2", "TCGA-AA-0001-01A-01-TS1", "TCGA-AA-0001-01Z-00-DX1", "unknown"]
    images = [Image(name, block=name, **identify(name)) for name in names]
    kept, left_out = choose_slides(images, SlideSettings(leave_out=["frozen"], several="first"))
    assert [image.name for image in kept] == names[2:]
    assert left_out == {"a frozen sample": names[1:2], "not the patient's first slide": names[:1]}
    with pytest.raises(InputError, match="Every slide is left out"):
        choose_slides(images[1:2], SlideSettings(leave_out=["frozen"]))


def test_a_variant_counts_once_and_only_in_the_primary_tumour(tmp_path):
    rows = [
        ("A", 1, "SNP", "TCGA-AA-0001-06A-11D"),
        ("A", 2, "SNP", "TCGA-AA-0001-01A-11D"),
        ("B", 2, "SNP", "TCGA-AA-0001-01A-11D"),
        ("C", 3, "SNP", "TCGA-AA-0001-01A-11D"),
        ("C", 4, "DEL", "TCGA-AA-0001-01A-11D"),
        ("C", 4, "DEL", "007"),
    ]
    table = pd.DataFrame(
        rows, columns=["Hugo_Symbol", "Start_Position", "Variant_Type", "Tumor_Sample_Barcode"]
    )
    (tmp_path / "calls.maf").write_text("#version 2.4\n" + table.to_csv(sep="\t", index=False))
    counted = count_mutations(MutationSettings(file=tmp_path / "calls.maf"))
    assert dict(counted.to_numpy()) == {"007": "0", "TCGA-AA-0001": "2"}


@pytest.mark.data
def test_counts_from_the_real_maf_follow_the_published_ones(data):
    counted = count_mutations(MutationSettings(file=data / "clinical/tcga-blca/mutations_nonsilent.maf.gz"))
    published = pd.read_csv(data / "xu2019/tmb_labels.csv", index_col=0).iloc[:, 0]
    ours = counted.set_index("patient")["mutations"].astype(int)
    assert len(ours) == 394
    assert ours.corr(published, "spearman") > 0.9


@pytest.mark.data
def test_a_folder_of_tcga_slides_says_which_are_left_out_and_refuses_fluorescence(cli, data, tmp_path):
    (tmp_path / "slides").mkdir()
    for name, source in {
        "TCGA-CR-7395-01A-01-TS1.svs": "tcga-cr-7395-01a-01-ts1.svs",
        "TCGA-AA-0001-01Z-00-DX1.svs": "CMU-1-Small-Region.svs",
        "TCGA-AA-0002-01Z-00-DX1.ndpi": "test3-DAPI-2-(387).ndpi",
    }.items():
        (tmp_path / "slides" / name).symlink_to(data / "slides" / source)
    cli("init", tmp_path / "slides", "--method", "yin2020", "--out", tmp_path / "study.toml")
    printed = cli("run", tmp_path / "study.toml", status=1)
    assert "1 left out, a frozen sample" in printed
    assert "fluorescence" in printed
    features = pd.read_csv(tmp_path / "results/features.csv")
    assert features["patient"].tolist() == ["TCGA-AA-0001"]
    assert 500 < features["invasion.desmoplasia.nuclei.count_per_mm2"].item() < 10_000
