"""Runs Triton's IR on NumPy, all programs of a grid at once. It knows neither vLLM nor torch.

Every value is an array whose first axis is the program. Any axis may have length 1 where the value
is the same along it, so what all programs share is computed once, and a broadcast costs nothing.
"""
