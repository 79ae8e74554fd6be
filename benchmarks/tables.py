"""Time `read_table` on a simulated MAF file, beside pandas, and time the refusal of gzip and zip bombs.

python benchmarks/tables.py [ROWS]
"""

import gzip
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from qpbridge.errors import InputError
from qpbridge.tables import read_table

COLUMNS = 120


def simulated_maf(rows):
    generator = np.random.default_rng(0)
    words = ["", "", "", "SNP", "Missense_Mutation", "TCGA-AB-1234-01A", *map(str, range(58_000, 58_004))]
    lines = ["\t".join(row) + "\n" for row in generator.choice(words, (1000, COLUMNS))]
    headings = "\t".join(f"field_{number}" for number in range(COLUMNS))
    return f"#version 2.4\n{headings}\n{''.join(lines) * (rows // 1000)}".encode()


def timed(name, job):
    start = time.process_time()
    try:
        result = job().shape
    except InputError:
        result = "refused"
    print(f"{name}: {time.process_time() - start:.2f} s of CPU, {result}")


def main(rows=300_000):
    with tempfile.TemporaryDirectory() as folder:
        maf, packed, book = (Path(folder, name) for name in ("simulated.maf", "bomb.gz", "bomb.xlsx"))
        print(f"{maf.write_bytes(simulated_maf(rows)) / 1e6:.0f} MB")
        timed("read_table", lambda: read_table(maf))
        timed("pandas.read_csv, as text", lambda: pd.read_csv(maf, sep="\t", skiprows=1, dtype="str"))
        packed.write_bytes(gzip.compress(bytes(2**24)) * 128)
        timed("gzip of 2 GB", lambda: read_table(packed))
        with zipfile.ZipFile(book, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/sharedStrings.xml", bytes(300 * 2**20))
        timed("workbook of 300 MB", lambda: read_table(book))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
