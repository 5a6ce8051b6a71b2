"""Compiles Triton's IR for this processor, through LLVM. It knows neither Triton, torch nor vLLM.

A program is one function, and a block is a loop over its elements. Programs run one after another.
"""
