import pytest

from fedpriv.report.run.utility import listings
from fedpriv.results import SiteUtility


@pytest.mark.parametrize(
    ("measured", "rest"),
    [
        (5, "none with a lower value"),
        (3, "2 of them not measurable, and no other with a lower value"),
        (0, "none of them measurable"),
    ],
)
def test_sites_left_out_are_called_no_worse_only_if_they_were_measured(run, small, measured, rest):
    sites = [
        SiteUtility(name=f"s{number}", records=20, value=0.9 if number < measured else None)
        for number in range(5)
    ]
    utility = run(small(rounds=0)).utility.model_copy(update={"sites": sites})
    (listing,) = listings(utility, 2)
    assert listing.notes == [f"results.json lists 3 more sites, {rest}."]
