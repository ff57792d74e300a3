"""What each warp knows to have happened, as vector clocks.

An agent is a warp, or a unit that works asynchronously for a warp. Each agent stamps its accesses with its own time.
Barriers carry these times, called news, from warp to warp. An access may follow an earlier one only if its warp has
heard of the earlier one's stamp. So a race shows whichever way the threads happened to run.
"""

import numpy as np

from .faults import Fault

MOST_AGENTS = 512
TICK = 2**24  # a stamp is a whole number of ticks, plus the PTX line of the access
NEVER = 2**62
PLAIN, FENCED = 0, 1  # the asynchronous proxy sees ordinary accesses only once they are fenced


def no_news() -> np.ndarray:
    return np.zeros((2, MOST_AGENTS), np.int64)


class Clocks:
    def __init__(self, warps: int) -> None:
        self.agents: dict[str, int] = {}  # each agent's number by its name; the warps come first
        self.now = np.full(MOST_AGENTS, TICK, np.int64)
        # Each warp has heard of all the stamps below these times.
        self.known = np.zeros((warps, *no_news().shape), np.int64)
        # Each warp's uses of tensor memory follow all the stamps below these times.
        self.ordered = np.zeros((warps, MOST_AGENTS), np.int64)

    def agent(self, name: str) -> int:
        if self.agents.setdefault(name, len(self.agents)) >= MOST_AGENTS:
            raise Fault(f"the emulator follows up to {MOST_AGENTS} warps, mbarriers and copying threads in a cluster")
        return self.agents[name]

    def name(self, agent: int) -> str:
        return list(self.agents)[agent]

    def release(self, warps: np.ndarray) -> np.ndarray:
        """News of all that these warps have done and heard of."""
        self.now[warps] += TICK
        self.known[warps, PLAIN, warps] = self.now[warps]
        return self.known[warps].max(axis=0)

    def acquire(self, warps: np.ndarray, news: np.ndarray) -> None:
        self.known[warps] = np.maximum(self.known[warps], news)

    def fence_proxies(self, warps: np.ndarray) -> None:
        self.release(warps)
        self.known[warps, FENCED] = self.known[warps, PLAIN]

    def fence_before_sync(self, warps: np.ndarray) -> None:
        self.known[warps, PLAIN] = np.maximum(self.known[warps, PLAIN], self.ordered[warps])

    def fence_after_sync(self, warps: np.ndarray) -> None:
        self.ordered[warps] = np.maximum(self.known[warps, PLAIN], self.ordered[warps])

    def commit(self, agent: int) -> None:
        """End an asynchronous agent's present group of work."""
        self.now[agent] += TICK

    def groups_done(self, agent: int, pending: int = 0) -> np.ndarray:
        """News that `agent` has finished all but its last `pending` groups of work."""
        news = no_news()
        news[:, agent] = self.now[agent] - pending * TICK
        return news
