import random
from itertools import combinations

from determinism_kwargs._measure.search import Search

NAMES = "abcdefgh"


def search(experiment, guesses=()):
    tried = []

    def record(names):
        tried.append(names)
        return experiment(names)

    found = Search(NAMES, record).run(map(frozenset, guesses))
    assert len(tried) == len(set(tried))
    return found, len(tried)


def test_finds_exactly_the_needed_settings_in_few_experiments():
    for size in range(4):
        for needed in map(frozenset, combinations(NAMES, size)):
            found, experiments = search(needed.issubset)
            assert found == needed
            # None and all; then for each needed one, three halvings, a try with it and one without.
            assert experiments <= 2 + 5 * size


def test_a_right_guess_is_only_confirmed():
    assert search({"g"}.issubset, ["g"]) == ({"g"}, 2)
    assert search({"c", "g"}.issubset, ["cg"]) == ({"c", "g"}, 4)


def test_a_wrong_or_generous_guess_does_no_harm():
    assert search({"g"}.issubset, ["a"])[0] == {"g"}
    assert search({"g"}.issubset, ["agh"])[0] == {"g"}


def test_says_when_nothing_suffices():
    assert search(lambda names: False, ["a"]) == (None, 3)


def test_nothing_can_be_dropped_even_where_settings_do_harm():
    subsets = [frozenset(c) for size in range(1, 9) for c in combinations(NAMES, size)]
    for seed in range(200):
        good = {frozenset(NAMES), *random.Random(seed).sample(subsets, 100)}
        found, _ = search(good.__contains__)
        assert found in good
        assert not any(found - {name} in good for name in found)
