"""The built-in solvers, and the conformance check that plugin authors run."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import lsq_linear

from oracles import assert_fit, batch_fit, make_rows
from streamridge import InputError, KeyedRidge, PluginError, SolverError, StreamingRidge
from streamridge.plugin import Problem, Solution, StackMethod, square_root
from streamridge.testing import check_solver
from streamridge_solvers.cg import ConjugateGradient
from streamridge_solvers.qr import QR


def learned(X, y, *arguments, **options):
    ridge = StreamingRidge(*arguments, **options)
    ridge.update(X, y)
    return ridge


def collinear_rows():
    X, y = make_rows(50, 3)
    return np.column_stack([X, X[:, 0]]), y


@dataclass
class Custom:
    solve: object
    name: object = "custom"


def dense(problem):
    ridge = np.diag(problem.penalty)
    pairs = zip(problem.alpha, problem.cross.T, strict=True)
    return Solution(np.column_stack([np.linalg.solve(problem.gram + a * ridge, b) for a, b in pairs]))


@pytest.mark.parametrize("name", ["cholesky", "qr", "cg", "cd", "positive"])
def test_each_built_in_conforms(name):
    check_solver(name, solves_singular=name == "qr")


def test_a_plain_dense_solver_conforms():
    check_solver(Custom(dense))


def test_a_float32_solver_conforms():
    check_solver(Custom(lambda problem: Solution(dense(problem).coef.astype(np.float32))))


def test_refusing_singular_problems_conforms_unless_they_are_demanded():
    def honest(problem):
        if any(len(problem.ties(alpha)) for alpha in problem.alpha):
            raise SolverError("singular; try 'qr'")
        return dense(problem)

    check_solver(Custom(honest))
    with pytest.raises(AssertionError, match=r"collinear features at alpha 0: .*singular; try 'qr'"):
        check_solver(Custom(honest), solves_singular=True)


def refuses_everything(problem):
    raise SolverError("no")


def altered(problem, **changes):
    parts = {name: getattr(problem, name) for name in ("gram", "cross", "penalty", "alpha")}
    return SimpleNamespace(**parts | changes)


def ignores_alpha(problem):
    return dense(altered(problem, alpha=np.ones_like(problem.alpha)))


def shares_the_first_alpha(problem):
    return dense(altered(problem, alpha=np.full_like(problem.alpha, problem.alpha[0])))


def ignores_the_penalty(problem):
    return dense(altered(problem, penalty=np.ones_like(problem.penalty)))


def transposes(problem):
    return Solution(dense(problem).coef.T)


def is_loose(problem):
    return Solution(dense(problem).coef * 1.0001)


def trusts_the_warm_start(problem):
    return dense(problem) if problem.warm_start is None else Solution(problem.warm_start)


def clips_for_positive(problem):
    return Solution(dense(problem).coef.clip(0), nonnegative=True)


def returns_an_array(problem):
    return dense(problem).coef


def miscounts(problem):
    return replace(dense(problem), iterations=-1)


def overwrites_the_problem(problem):
    solution, cross = dense(problem), problem.cross
    cross.setflags(write=True)
    cross[:] = 0
    return solution


def is_nonnegative_when_it_can_be(problem):
    coef = dense(problem).coef
    return Solution(coef, nonnegative=bool((coef > 0).all()))


@pytest.mark.parametrize(
    ("solve", "complaint"),
    [
        (refuses_everything, "one target: solver 'custom' failed: no"),
        (ignores_alpha, "a huge alpha: .*wrong answer"),
        (shares_the_first_alpha, "an alpha for each target: .*wrong answer"),
        (ignores_the_penalty, "uneven penalties: .*wrong answer"),
        (transposes, "as many targets as features: .*wrong answer"),
        (is_loose, "one target: .*wrong answer"),
        (trusts_the_warm_start, "a close warm start: .*wrong answer"),
        (clips_for_positive, "forty features: "),
        (returns_an_array, "returned a ndarray"),
        (miscounts, "iterations=-1"),
        (overwrites_the_problem, "changed the problem's arrays"),
        (is_nonnegative_when_it_can_be, "on some solutions only"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_faulty_solver_is_rejected(solve, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_solver(Custom(solve))


def test_a_solver_that_caches_by_shape_is_rejected():
    answers = {}
    with pytest.raises(AssertionError, match="other rows of the same shape"):
        check_solver(Custom(lambda problem: answers.setdefault(problem.cross.shape, dense(problem))))


@pytest.mark.parametrize("given", [QR, dense, Custom(dense, name=3), Custom(dense, name="auto")])
def test_what_is_not_a_named_solver_is_rejected(given):
    with pytest.raises(AssertionError, match="expected"):
        check_solver(given)


def test_checking_an_unknown_name_lists_the_solvers():
    with pytest.raises(PluginError, match="'cg', 'cholesky'"):
        check_solver("chlesky")


def test_auto_takes_cholesky_and_falls_back_on_qr():
    X, y = collinear_rows()
    ridge = learned(X, y)

    assert ridge.solve().report.solver == "cholesky"
    singular = ridge.solve(alpha=0)
    assert singular.report.solver == "qr"
    assert_fit(singular, batch_fit(X, y, 0))


def test_a_named_solver_never_falls_back():
    with pytest.raises(SolverError, match=r"'cholesky'.*try solver='qr'"):
        learned(*collinear_rows(), 0, solver="cholesky").solve()


@pytest.mark.parametrize(("alpha", "factorisations"), [(2, 1), ([2] * 5, 1), ([2, 0, 7, 2, 0], 3)])
def test_cholesky_factorises_once_per_distinct_alpha(monkeypatch, alpha, factorisations):
    calls, factorise = [], Problem.cholesky
    monkeypatch.setattr(Problem, "cholesky", lambda *given: calls.append(1) or factorise(*given))
    X, y = make_rows(300, 130, k=5)  # too wide to be solved in a stack

    assert_fit(learned(X, y, alpha, solver="cholesky").solve(), batch_fit(X, y, alpha))
    assert len(calls) == factorisations


def test_cg_starts_from_the_last_answer():
    X, y = make_rows(300, 20, k=2)
    ridge = learned(X[:-1], y[:-1], solver="cg")
    cold = ridge.solve().report.iterations

    assert ridge.solve(solver=ConjugateGradient(tolerance=1e-12)).report.iterations == 0
    ridge.update(X[-1:], y[-1:])
    assert 0 < ridge.solve().report.iterations < cold
    assert_fit(ridge.solve(), batch_fit(X, y))


def test_cg_starts_from_another_solvers_answer():
    ridge = learned(*make_rows(200, 20), solver="qr")
    ridge.solve()

    assert ridge.solve(solver=ConjugateGradient(tolerance=1e-12)).report.iterations == 0


def test_cg_solves_each_target_after_new_levels_widen_the_model():
    X, y = make_rows(60, 2, k=2)
    level = np.arange(60) // 20
    columns = np.column_stack([X, level])
    ridge = learned(columns[:40], y[:40], solver="cg", categorical=[2])
    ridge.solve()
    ridge.update(columns[40:], y[40:])

    assert_fit(ridge.solve(), batch_fit(np.column_stack([X, np.eye(3)[level]]), y))


def test_an_instance_brings_its_own_tolerance():
    X, y = make_rows(300, 40)
    tight, loose = (learned(X, y, solver=solver).solve() for solver in ("cg", ConjugateGradient(tolerance=1e-7)))

    assert loose.report.solver == "cg"
    assert loose.report.iterations < tight.report.iterations
    assert tight.report.residual < 1e-12 < loose.report.residual
    assert_fit(loose, batch_fit(X, y))


@pytest.mark.parametrize(
    ("solver", "complaint"),
    [(ConjugateGradient(max_iterations=2), "within 2 iterations"), (ConjugateGradient(tolerance=0.01), "wrong answer")],
)
def test_cg_stopped_early_is_an_error_and_harms_nothing(solver, complaint):
    X, y = make_rows(300, 40)
    ridge = learned(X, y, solver=solver)

    with pytest.raises(SolverError, match=f"'cg'.*{complaint}"):
        ridge.solve()
    assert_fit(ridge.solve(solver="cg"), batch_fit(X, y))


def test_a_solver_class_is_not_an_instance():
    with pytest.raises(InputError, match="an instance"):
        StreamingRidge(solver=ConjugateGradient)


@pytest.mark.parametrize("alpha", [0, 0.5, 300])
def test_positive_equals_bounded_least_squares(alpha):
    X, y = make_rows(120, 12, k=3, offset=50)
    model = learned(X, y, alpha, solver="positive").solve()

    stacked = np.vstack([X - X.mean(axis=0), np.sqrt(alpha) * np.eye(12)])
    coef = np.array([lsq_linear(stacked, np.r_[t - t.mean(), np.zeros(12)], (0, np.inf), "bvls").x for t in y.T])
    assert 0 < np.count_nonzero(model.coef) < coef.size
    assert model.coef.min() == 0
    assert_fit(model, (coef, y.mean(axis=0) - coef @ X.mean(axis=0)))


def _leaves_it(matrix, p):
    pass


def _divides_by_the_diagonal(matrix, x, p):
    for i in range(p):
        x[i] = x[i] / matrix[i, i]


def test_a_wrong_stack_method_is_reported_and_never_believed():
    solver = Custom(dense)
    object.__setattr__(solver, "stack_method", StackMethod(_leaves_it, _divides_by_the_diagonal))
    with pytest.raises(AssertionError, match=r"one target, in a stack: .*did not pass"):
        check_solver(solver)
    X, y = make_rows(80, 6)
    assert_fit(learned(X, y, solver=solver).solve(), batch_fit(X, y))


def _leaves_the_right_hand_side(matrix, x, p):
    pass


def _gives_zeros(matrix, x, p):
    for i in range(p):
        x[i] = 0.0


@pytest.mark.parametrize(
    "method",
    [
        StackMethod(_leaves_it, _leaves_the_right_hand_side),
        StackMethod(_leaves_it, _gives_zeros),
        ConjugateGradient(max_iterations=1).stack_method,
    ],
    ids=["nothing", "zeros", "one iteration"],
)
def test_a_stack_method_that_never_passes_is_noticed(method):
    with pytest.raises(AssertionError, match="one target, in a stack: its answer did not pass the core's check\n"):
        check_solver(SimpleNamespace(name="custom", solve=dense, stack_method=method))


def test_a_stack_method_of_none_is_no_stack_method():
    solver, (X, y) = SimpleNamespace(name="custom", solve=dense, stack_method=None), make_rows(50, 3)
    check_solver(solver)
    ridge = StreamingRidge(solver=solver)
    ridge.update(X, y)
    assert_fit(ridge.solve(), batch_fit(X, y))


def test_a_false_declaration_is_noticed():
    with pytest.raises(AssertionError, match="nonnegative attribute differs"):
        check_solver(SimpleNamespace(name="custom", solve=dense, nonnegative=True))


@pytest.mark.parametrize("solver", [QR(), ConjugateGradient()], ids=["qr", "cg"])
def test_a_live_loop_and_keys_need_only_the_stack_method(solver):
    stack_alone = SimpleNamespace(name="stack", solve=refuses_everything, stack_method=solver.stack_method)
    (X, y), keyed = make_rows(120, 20), KeyedRidge(StreamingRidge(solver=stack_alone))
    keyed.update(X[:90], y[:90], keys=np.arange(90) % 3)
    for row in range(90, 120):
        coef, intercept = batch_fit(X[row % 3 : row : 3], y[row % 3 : row : 3])
        assert keyed.predict_one(X[row], key=row % 3) == pytest.approx(coef @ X[row] + intercept, rel=1e-11)
        keyed.update_one(X[row], y[row], key=row % 3)
    assert_fit(keyed.solve()[0], batch_fit(X[::3], y[::3]))


def counting_qr():
    calls = []
    solve = lambda problem: calls.append(1) or QR().solve(problem)  # noqa: E731
    return SimpleNamespace(name="qr", solve=solve, stack_method=QR.stack_method), calls


def with_levels(n):
    (X, y), rng = make_rows(n, 4, offset=10), np.random.default_rng(1)
    return np.column_stack([X, np.eye(3)[rng.integers(3, size=n)], np.eye(4)[rng.integers(4, size=n)]]), y


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"fit_intercept": False}], ids=str)
def test_polls_of_collinear_levels_stay_in_the_stack_until_the_rows_tell_them_apart(options):
    (X, y), (solver, calls) = with_levels(800), counting_qr()
    X[600, 4] += 1e-3
    ridge = StreamingRidge(0, solver=solver, **options)
    for stop in range(40, 801, 40):
        ridge.update(X[stop - 40 : stop], y[stop - 40 : stop])
        # The least norm is in the penalty's units. Unit rows show each coefficient.
        units = X[:stop].std(axis=0) if options.get("standardize") else 1
        coef, intercept = batch_fit(X[:stop] / units, y[:stop], 0, fit_intercept=options.get("fit_intercept", True))
        np.testing.assert_allclose(ridge.predict(np.eye(11)), coef / units + intercept, rtol=1e-7)
        if stop == 600:
            assert len(calls) == 1
    assert len(calls) <= 2


def test_keys_that_are_collinear_alike_are_solved_side_by_side():
    (X, y), (solver, calls) = with_levels(3000), counting_qr()
    keyed = KeyedRidge(StreamingRidge(0, solver=solver))
    keyed.update(X, y, keys=np.arange(3000) % 30)
    table = keyed.solve()
    for key in range(30):
        assert_fit(table[key], batch_fit(X[key::30], y[key::30], 0))
    assert len(calls) == 1


@pytest.mark.parametrize("slip", [0, 1e-8, 1e-3])
def test_one_poor_answer_among_many_targets_is_refined_or_refused(slip):
    def slips(problem):
        coef = np.linalg.solve(problem.gram + np.diag(problem.penalty), problem.cross)
        coef[:, 77] *= 1 + slip
        return Solution(coef)

    X, y = make_rows(400, 130, k=260)
    y[:, 77] *= 1e-9
    y[:, 3] = 5
    ridge = learned(X, y, solver=Custom(slips))
    if slip > 1e-6:
        with pytest.raises(SolverError, match="wrong answer"):
            ridge.solve()
        return
    centred = X - X.mean(axis=0)
    expected = np.linalg.solve(centred.T @ centred + np.eye(130), centred.T @ (y - y.mean(axis=0))).T
    errors = np.linalg.norm(ridge.solve().coef - expected, axis=1)
    assert np.all(errors <= 1e-12 * np.linalg.norm(expected, axis=1))


def _factorises_by_sums(matrix, p):
    for i in range(p):
        for j in range(i + 1):
            known = 0.0
            for k in range(j):
                known += matrix[i, k] * matrix[j, k]
            matrix[i, j] = square_root(matrix[i, i] - known) if i == j else (matrix[i, j] - known) / matrix[j, j]


def _substitutes(matrix, x, p):
    for i in range(p):
        for j in range(i):
            x[i] -= matrix[i, j] * x[j]
        x[i] /= matrix[i, i]
    for i in range(p - 1, -1, -1):
        for j in range(i + 1, p):
            x[i] -= matrix[j, i] * x[j]
        x[i] /= matrix[i, i]


def _compares(matrix, p):
    if matrix[0, 0] > 0.0:
        matrix[0, 0] = 1.0


def test_a_stack_method_may_start_a_sum_with_a_float():
    solver = Custom(dense)
    object.__setattr__(solver, "stack_method", StackMethod(_factorises_by_sums, _substitutes))
    check_solver(solver)


def test_a_stack_method_that_does_not_compile_is_named():
    solver = Custom(dense)
    object.__setattr__(solver, "stack_method", StackMethod(_compares, _divides_by_the_diagonal))
    with pytest.raises(AssertionError, match=r"in a stack: .*does not compile"):
        check_solver(solver)
    with pytest.raises(SolverError, match=r"solver 'custom' does not compile.*compare no entries"):
        learned(*make_rows(80, 6), solver=solver).solve()
