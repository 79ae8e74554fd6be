"""Object IDs between their text and their 16 bytes, a whole column at a time."""

import binascii

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

UUID_PATTERN = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_DIGITS = np.delete(np.arange(36), [8, 13, 18, 23])


def id_texts(words: NDArray[np.uint64]) -> pd.Series:
    """From rows of a UUID's high and low 64 bits."""
    letters = np.full((len(words), 36), ord("-"), np.uint8)
    letters[:, _DIGITS] = np.frombuffer(words.astype(">u8").tobytes().hex().encode(), np.uint8).reshape(
        -1, 32
    )
    fixed = pa.FixedSizeBinaryArray.from_buffers(pa.binary(36), len(words), [None, pa.py_buffer(letters)])
    return pd.Series(fixed.cast(pa.large_binary()).cast(pa.large_string()), dtype="str")


def id_words(texts: pd.Series) -> NDArray[np.uint64]:
    """The reverse of `id_texts`, for texts that match `UUID_PATTERN`."""
    column = pa.table({"id": texts}).column("id").combine_chunks().cast(pa.binary())
    letters = pc.binary_join(pa.ListArray.from_arrays([0, len(column)], column), b"")[0].as_py()
    return (
        np.frombuffer(binascii.unhexlify(letters.replace(b"-", b"")), ">u8").reshape(-1, 2).astype(np.uint64)
    )
