"""What a call costs the host. `clock` is the method, and each other module is a part of bench/host.py."""
