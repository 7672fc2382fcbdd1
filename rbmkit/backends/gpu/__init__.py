"""The GPU back end: PyTorch holds the memory, and the kernels are Triton's.

Its modules import both, so import them only once `backends.cuda.find_gpu` has found a device.
"""
