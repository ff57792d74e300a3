"""The Configs and shapes that the Hopper kernel is tested on."""

from numbagemm.kernels.sm90 import CONFIGS, HYBRID, PING_PONG_CONFIGS, SPLIT_CONFIGS, SWAPPED_CONFIGS, Config

ALL_CONFIGS = [
    *CONFIGS,
    Config(128, 128, 1, persistent=False),
    Config(128, 256, 2, (1, 2)),
    Config(128, 176, 5, (2, 1)),
    Config(64, 16, 3, (2, 1)),
    Config(64, 256, 5, (1, 2)),
]
UNGROUPED = [HYBRID, *PING_PONG_CONFIGS, *SWAPPED_CONFIGS]  # which take no groups
SHARED, SWAPPED, IN_PARTS = (
    Config(64, 64, 12, split=4),
    Config(64, 32, 16, split=8, swap=True),
    Config(64, 64, 12, partials=True),
)
SPLITS = [
    *SPLIT_CONFIGS,
    Config(128, 256, 4, split=4),
    Config(128, 32, 2, split=2, partials=True, swap=True),
    Config(192, 64, 5, persistent=False, split=8),
    Config(64, 128, 3, (2, 1), partials=True),
]
EDGES = [(1, 8, 1), (2, 16, 8), (63, 72, 63), (129, 264, 65), (257, 120, 333)]
# More tiles than SMs, with fewer and with more steps along K than a tile has chunks to store.
PERSISTENT_ON_A_GPU = [(2100, 4200, 70), (2900, 2504, 520), (384, 512, 640)]
PERSISTENT_IN_THE_EMULATOR = [(520, 520, 70), (264, 520, 520)]
