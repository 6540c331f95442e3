from facemass import cluster
from facemass.device import Device


class Card:
    def __init__(self, name, platform, kind):
        self.name, self.platform, self.facts = name, platform, Device(name, type=kind)


def test_the_ranks_of_a_node_take_its_gpus_in_turn(monkeypatch):
    cards = [
        Card("first", "CUDA", "gpu"),
        Card("second", "CUDA", "gpu"),
        Card("host", "PoCL", "cpu"),
    ]
    monkeypatch.setattr(cluster, "all_devices", lambda: cards)
    monkeypatch.setattr(cluster, "find_device", lambda wanted: cards[0])
    monkeypatch.setattr(cluster, "describe", lambda card: card.facts)
    rank, taken = cluster.Cluster(), []
    for number in range(3):
        rank.rank_on_node = number
        taken.append(rank.device(None).name)
    assert taken == ["first", "second", "first"]
