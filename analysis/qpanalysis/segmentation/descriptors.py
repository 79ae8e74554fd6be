"""What a cell classifier sees: a cell's shape and stains, and those of its neighbours."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from qpanalysis.arrays import Shapes
from qpanalysis.features.morphology import describe_shapes
from qpanalysis.shapes import centres

_NEIGHBOURHOODS = (3, 10, 30)  # cells
_FURTHEST_UM = 100.0


def cell_features(nuclei_um: Shapes, intensities: pd.DataFrame) -> pd.DataFrame:
    """One row for each cell of one region, given the table of `measure_stains`. NaN without a nucleus."""
    shape = describe_shapes(nuclei_um)
    own = {f"log {name}": np.log(shape[name]) for name in ("area_um2", "min_diameter_um", "elongation")}
    own |= {name: shape[name] for name in ("circularity", "solidity")}
    stains = intensities.reset_index(drop=True)
    for name in stains.filter(regex="^(Nucleus|Cytoplasm)"):
        # A crowded cell may have no cytoplasm to measure.
        own[name] = stains[name].fillna(stains[name.replace("Cytoplasm", "Nucleus")])
    # Shares of the haematoxylin in the nucleus, which hold from a pale slide to a dark one.
    darkness = stains["Nucleus: Hematoxylin OD mean"].clip(lower=0.05)
    own["log darkness"] = np.log(darkness)
    own["graininess"] = stains["Nucleus: Hematoxylin OD std dev"] / darkness
    own["cytoplasm darkness"] = own["Cytoplasm: Hematoxylin OD mean"] / darkness
    features = pd.DataFrame(own).dropna()

    points, values = centres(nuclei_um[features.index]), features.to_numpy()
    distances, neighbours = KDTree(points).query(
        points, max(_NEIGHBOURHOODS) + 1, distance_upper_bound=_FURTHEST_UM
    )
    # Where neighbours run out, the cell stands in for them.
    neighbours = np.where(np.isinf(distances), neighbours[:, :1], neighbours)
    tables = [features]
    for count in _NEIGHBOURHOODS:
        around = sum(values[column] for column in neighbours[:, 1 : count + 1].T) / count
        spacing = np.log(np.clip(distances[:, count], 1, _FURTHEST_UM))
        names = [f"{name} of nearest {count}" for name in (*features, "log spacing")]
        tables.append(pd.DataFrame(np.column_stack([around, spacing]), features.index, names))
    return pd.concat(tables, axis=1).reindex(range(len(nuclei_um)))
