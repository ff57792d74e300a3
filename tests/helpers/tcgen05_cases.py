"""The Configs that the Blackwell kernel is tested on."""

from numbagemm.kernels.sm100 import CONFIGS, Config

ALL_CONFIGS = [
    *CONFIGS,
    Config(256, 96, 128, 1),
    Config(128, 32, 64, 1, persistent=False),
    Config(256, 192, 64, 3, persistent=False),
    Config(128, 224, 64, 4),
    Config(256, 32, 64, 11),
]
SINGLE, PAIR = CONFIGS[4], CONFIGS[2]  # the quickest to compile and emulate
