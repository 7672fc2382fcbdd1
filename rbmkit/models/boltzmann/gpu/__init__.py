"""The Potts model with ``device="cuda"``. It imports PyTorch only once there is work for a GPU."""
