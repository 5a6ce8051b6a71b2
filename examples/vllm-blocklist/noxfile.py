from accelerator_matrix.nox import Matrix

Matrix(install=["-e", ".", "-r", "requirements-test.txt"]).add_sessions()
