"""Each patient's count of variants, from a MAF file."""

import pandas as pd

from qpbridge.errors import InputError, listing, suggestion
from qpbridge.study.barcodes import identify
from qpbridge.study.slide_settings import MutationSettings
from qpbridge.tables import column, read_table

COLUMN = "mutations"
_VARIANT = "chromosome", "start_position", "end_position", "tumor_seq_allele2"


def count_mutations(settings: MutationSettings, pattern: str | None = None) -> pd.DataFrame:
    """The columns `patient` and `mutations`. A patient whom the file lacks is unknown, and never 0.

    Of a patient's several TCGA samples the first counts, which is the primary tumour.
    """
    table = read_table(settings.file)
    samples, types = column(table, "Tumor_Sample_Barcode"), column(table, "Variant_Type").str.upper()
    wanted = [name.upper() for name in settings.variant_types]
    if not types.isin(wanted).any():
        raise InputError(
            f"{settings.file} has no variant of type {listing(wanted)}. "
            f"{suggestion(wanted[0], types.dropna().unique())}"
        )
    # A variant has a row for each gene or transcript that it touches.
    variant = table.rename(columns=str.casefold).filter(_VARIANT)
    repeated = variant.assign(sample=samples).duplicated() & ("start_position" in variant)
    counts = (types.isin(wanted) & ~repeated).groupby(samples).sum()
    patients = counts.index.to_series().map(lambda sample: identify(sample, pattern).get("patient", sample))
    if len(twice := patients[patients.duplicated(keep=False) & ~patients.str.startswith("TCGA-")]):
        raise InputError(
            f"{settings.file} has several samples of one patient: {listing(twice.index)}. Keep one of each."
        )
    counted = pd.DataFrame({"patient": patients, COLUMN: counts}).drop_duplicates("patient").astype("str")
    counted.attrs = table.attrs
    return counted.reset_index(drop=True)
