"""Each family is equal on packs or refused, and the manual's table says which."""

import pytest
from model_families import FAMILIES, PAGE, table_heading, table_row

pytestmark = pytest.mark.slow

MUST_BE_EQUAL = ("distilbert", "llama", "mixtral", "modernbert", "roberta")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_never_silently_different(family):
    row = table_row(family)  # this compares the logits
    if family in MUST_BE_EQUAL:
        assert row.count("equal") == 2
    page = PAGE.read_text()
    assert f"| `{family}` |" in page
    if table_heading() in page:  # another release of transformers may mend a family
        assert row in page.splitlines()
