import pytest
from strict_server import workload

from llmload.hooks import Workload
from llmload.workloads.order import ReleaseOrder, delays_s, release_orders


def releases(order, count=3, users=4, seed="1/1"):
    orders, sent = ReleaseOrder(order, users, seed), []
    for number in range(count):
        sent.append(orders.users(f"round {number}"))
        orders.sent(sent[-1])
    return sent


def test_oldest_first_keeps_the_build_order_and_newest_first_turns_round_each_time():
    assert releases("oldest_first") == [[0, 1, 2, 3]] * 3
    assert releases("newest_first") == [[3, 2, 1, 0], [0, 1, 2, 3], [3, 2, 1, 0]]


@pytest.mark.parametrize(("order", "expected"), [("oldest_first", [2, 3, 0, 1]), ("newest_first", [2, 3, 1, 0])])
def test_a_release_of_some_users_makes_only_them_newer(order, expected):
    orders = ReleaseOrder(order, 4, "1/1")
    orders.sent(orders.users("warm-up 1")[:2])
    assert orders.users("round 1") == expected


def test_a_shuffle_is_new_for_each_round_and_seed_and_otherwise_the_same():
    first, second = releases("random", 2, users=20)
    assert sorted(first) == sorted(second) == list(range(20))
    assert [first, second] == releases("random", 2, users=20)
    assert second != first != releases("random", 1, users=20, seed="1/2")[0]


def test_the_delays_are_5_ms_apart_and_15_ms_in_all():
    assert delays_s([7]) == {7: 0}
    assert delays_s([2, 0, 1]) == {2: 0, 0: 0.005, 1: 0.01}
    assert delays_s(range(1000))[999] == pytest.approx(0.015)


class Shopper(Workload, frozen=True, kw_only=True):
    kind = "shopper"

    order: str = "two pizzas"


def test_a_workload_with_no_release_order_of_its_own_follows_its_mix():
    assert release_orders([Shopper()]) == {"random"}
    assert release_orders([Shopper(), workload("followup", order="newest_first")]) == {"newest_first"}
    assert len(release_orders([workload("followup"), workload("followup", order="newest_first")])) == 2
