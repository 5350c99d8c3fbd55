from streamridge.testing import check_solver


def test_the_installed_solver_conforms():
    check_solver("dense")
