"""The search for a default rates few candidates, and still ends at the best."""

from itertools import product

from facemass.search.climbing import climb

GRID = list(product(range(15), range(14), range(40)))


def rated_by(rating, **keywords):
    seen = {}

    def rate(point):
        assert point not in seen
        return seen.setdefault(point, rating(*point))

    climb(GRID, rate, **keywords)
    return seen


def test_it_finds_the_higher_of_two_peaks_and_rates_a_part_of_the_grid():
    def peaks(x, y, z):
        near, far = abs(x - 2) + abs(y - 3) + abs(z - 5), abs(x - 11) + abs(y - 9) + abs(z - 33)
        return max(90 - near, 100 - far)

    seen = rated_by(peaks)
    assert max(seen, key=seen.get) == (11, 9, 33)
    assert len(seen) < len(GRID) / 4


def test_a_lone_point_that_works_is_found():
    assert rated_by(lambda *point: point == (7, 1, 2))[7, 1, 2]


def test_points_that_are_asked_for_are_rated():
    assert rated_by(lambda *point: sum(point), also=GRID[:500]).keys() >= {*GRID[:500]}
