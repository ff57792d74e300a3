"""The Configs and shapes that the Hopper kernel is tested on."""

from numbagemm.kernels.wgmma import CONFIGS, Config

ALL_CONFIGS = [
    *CONFIGS,
    Config(128, 128, 1, persistent=False),
    Config(128, 256, 2, (1, 2)),
    Config(128, 176, 5, (2, 1)),
    Config(64, 16, 3, (2, 1)),
    Config(64, 256, 5, (1, 2)),
]
EDGES = [(1, 8, 1), (2, 16, 8), (63, 72, 63), (129, 264, 65), (257, 120, 333)]
# More tiles than SMs, with fewer and with more steps along K than a tile has chunks to store.
PERSISTENT_ON_A_GPU = [(2100, 4200, 70), (2900, 2504, 520), (384, 512, 640)]
PERSISTENT_IN_THE_EMULATOR = [(520, 520, 70), (264, 520, 520)]
