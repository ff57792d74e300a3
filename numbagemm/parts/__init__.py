"""The parts that kernels are made of. Each is a frozen dataclass whose methods run on the device."""
