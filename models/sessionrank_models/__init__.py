"""The models of sessionrank: PyTorch, PyG, NumPy and Numba, with no Ray and no file formats."""
