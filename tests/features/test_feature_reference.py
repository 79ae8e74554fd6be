import re
from pathlib import Path

import pytest

from qpanalysis.features.reference import reference_page

DOCS = Path(__file__).parents[2] / "docs"


def test_the_reference_page_is_current():
    current = (DOCS / "features.md").read_text(encoding="utf-8") == reference_page()
    assert current, "run: python -m qpanalysis.features.reference > docs/features.md"


@pytest.mark.parametrize("page", ["features.md"])
def test_the_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
