"""A GPU under torch: its tensors, memory, streams and graphs. It knows no vLLM.

A tensor on the device is a CPU tensor whose storage is marked. A torch function mode keeps the
marks, and answers for the tensor as the GPU would. All work is done at once, in order.
"""
