"""Training on this machine's CPU: our networks beside the peers."""

import os
import sys

from curves import PEERS, Sessions, add_peer_options, ours, peer_curves, report
from harness import arguments
from sessionrank.runtime.local import SPEED_SETTINGS


def main():
    parser = add_peer_options(arguments(__doc__, ["gru4rec", "sasrec", "narm", "mhgnn-li"]), seconds=1800)
    parser.add_argument("--sessions", choices=list(PEERS), default="diginetica")
    given = parser.parse_args()
    if not SPEED_SETTINGS.items() <= os.environ.items():  # as in a run's workers; the peers get them too
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | SPEED_SETTINGS)
    sessions = Sessions(given.data, given.sessions)
    for name in given.only:  # loads Numba's kernels, as the peers load their libraries before their clocks start
        ours(Sessions(given.data, "yoochoose"), "cpu", name, epochs=1)
    own = {name: ours(sessions, "cpu", name) for name in given.only}
    report(given.sessions, own, peer_curves(sessions, "cpu", given))


if __name__ == "__main__":
    main()
