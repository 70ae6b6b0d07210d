import pytest

from rpsm_bridge.bridge import optmatch


@pytest.fixture
def solved_problems(monkeypatch):
    """The problems that optmatch receives during the test."""
    problems, solve_problem = [], optmatch.solve_problem

    def record_problem(problem):
        problems.append(problem)
        return solve_problem(problem)

    monkeypatch.setattr(optmatch, "solve_problem", record_problem)
    return problems
