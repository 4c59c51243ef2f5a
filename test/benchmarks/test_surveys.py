"""The benchmarks that compare many cases with one peer. Each checks its results as it runs."""

from ongrain.benchmarks import attention, cliffs
from ongrain.benchmarks.layers import random_layer


def test_a_seed_names_one_layer():
    first, again = ([random_layer(seed) for seed in range(40)] for _ in range(2))
    assert [(x.description, x.shapes) for x in first] == [(x.description, x.shapes) for x in again]
    assert len({x.description.split()[0] for x in first}) > 8


def test_the_worst_layers_are_listed_with_their_seeds(capsys):
    assert cliffs._benchmark(["--first", "22", "--count", "2"])
    printed = capsys.readouterr().out
    assert all(random_layer(seed).description in printed for seed in (22, 23))
    assert "times a copy's time in the geometric mean of 2" in printed


def test_attention_counts_the_memory_of_its_threads():
    case = attention.Case(1, 4, 70, 90, 24, 2, "causal", heads_inside=True)
    assert attention.measure(case)[2] >= 16 * 90 * 4
