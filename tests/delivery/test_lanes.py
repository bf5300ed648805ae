"""How long a subscription rests between two leases."""

import pytest

from mcp_hooks.delivery.lanes import Lane, rest_after

NOW = 1000


@pytest.mark.parametrize(
    ("lease_seconds", "next_due", "rest"),
    [
        pytest.param(0.001, None, 0.025, id="a quick lease that leaves nothing"),
        pytest.param(0.05, None, 0.1, id="a slow lease that leaves nothing"),
        pytest.param(0.05, NOW - 0.01, 0.1, id="a slow lease during which an event came"),
        pytest.param(0.05, NOW - 60, 0.025, id="a slow lease that its size ended within a backlog"),
        pytest.param(0.05, 0, 0.01, id="a slow lease that filled every request"),
    ],
)
def test_only_a_lane_without_a_backlog_rests_longer_after_a_slow_lease(lease_seconds, next_due, rest):
    lane = Lane()
    lane.leased(1, next_due, NOW, rest_after(lease_seconds))
    assert lane.rests_until == pytest.approx(NOW + rest, abs=1e-6)
