import pytest

from kdensity.families import FAMILIES
from kdensity.heads.output_format import Layout


def test_a_width_tells_family_covariance_and_dim():
    for family in FAMILIES.values():
        for dim in range(1, 70):
            for full in {False, dim > 1}:
                layout = Layout(family, dim, full)
                assert layout.width >= layout.used
                assert Layout.from_width(layout.width) == layout


@pytest.mark.parametrize(
    ("family", "full", "widths"),
    [
        ("normal", False, [3, 5, 7]),
        ("lognormal", False, [6, 10, 14]),
        ("student_t", False, [4, 12, 20]),
        ("normal", True, [8, 24]),
        ("lognormal", True, [16, 48]),
        ("student_t", True, [32, 96]),
    ],
)
def test_widths_are_the_documented_ones(family, full, widths):
    assert [
        Layout(FAMILIES[family], dim, full).width for dim in range(1 + full, 4)
    ] == widths
